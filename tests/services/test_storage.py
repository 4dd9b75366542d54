import hashlib
import tracemalloc

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from minio.versioningconfig import VersioningConfig

from reidloop_services.core.db.migrations import migrate, require_current_schema
from reidloop_services.core.errors import TooLargeError, UnavailableError
from reidloop_services.core.storage.store import MissingObjectError, open_chunks
from reidloop_services.ops.schema import metadata
from tests.support.deployment import open_context, stored_keys
from tests.support.modes import both_modes
from tests.support.traces import traces

MIB = 2**20


def chunks(count):
    return (bytes([number % 251]) * MIB for number in range(count))


@both_modes
def test_a_large_object_streams_in_and_comes_back_whole(context):
    tracemalloc.start()
    context.store.put("models/large", open_chunks(chunks(200), limit=200 * MIB))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    expected = hashlib.sha256()
    for chunk in chunks(200):
        expected.update(chunk)
    with context.store.open("models/large") as file:
        assert hashlib.file_digest(file, "sha256").digest() == expected.digest()
    assert peak < 100 * MIB


@both_modes
def test_a_stream_that_fails_leaves_nothing(context):
    with pytest.raises(TooLargeError):
        context.store.put("models/a/large", open_chunks(chunks(30), limit=20 * MIB))
    assert stored_keys(context) == set()


@both_modes
def test_prefixes_are_whole_folders_and_missing_keys_are_named(context):
    for key in ("models/a/1", "models/a/b/2", "models/ab/3"):
        context.store.put_bytes(key, b"xyz")
    assert sorted(context.store.list("models/a/")) == [("models/a/1", 3), ("models/a/b/2", 3)]
    context.store.delete(["models/a/1", "models/never"])
    with pytest.raises(MissingObjectError, match="models/a/1"):
        context.store.get("models/a/1")


@pytest.mark.parametrize("_idle_environment", ["cluster"], indirect=True)
def test_a_versioned_bucket_keeps_nothing_of_what_is_deleted(_idle_environment):
    context = open_context(_idle_environment | {"REIDLOOP_S3_BUCKET": "versioned"})
    store = context.store
    store.prepare()
    store.put_bytes("models/a", b"from before versioning")
    store.client.set_bucket_versioning(store.bucket, VersioningConfig("Enabled"))
    for key in ("models/a", "models/ab", "models/hidden", "other/hidden"):
        store.put_bytes(key, f"<{key}>".encode())
    for key in ("models/hidden", "other/hidden"):
        store.client.remove_object(store.bucket, key)  # as an earlier release did
    contents = ["from before versioning", "<models/a>", "<models/hidden>", "<models/ab>", "<other/hidden>"]
    assert traces(context, *contents) == set(contents)

    store.delete(["models/a"])
    assert traces(context, *contents) == set(contents[2:])
    assert store.forget_old_versions()
    assert traces(context, *contents) == set(contents[3:])
    assert stored_keys(context) == {"models/ab"}


@both_modes
def test_the_migrations_give_the_schema_that_the_code_expects(context):
    migrate(context.db)  # a second time
    with context.db.read() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), metadata) == []


def test_an_unmigrated_database_is_refused(tmp_path):
    with pytest.raises(UnavailableError, match="reidloop migrate"):
        require_current_schema(open_context({"REIDLOOP_HOME": tmp_path}).db)
