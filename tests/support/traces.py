"""Searching everything that an installation has stored for given bytes."""

from reidloop_services.ops.schema import metadata
from reidloop_services.privacy.orphans import referenced_keys
from reidloop_services.privacy.registry import FEATURES


def stored_bytes(context):
    """The home folder's files, a dump of each PostgreSQL table, and every version of every S3 object."""
    yield from (path.read_bytes() for path in context.settings.home.rglob("*") if path.is_file())
    if not context.db.is_sqlite:
        with context.db.engine.connect() as connection, connection.connection.cursor() as cursor:
            for table in metadata.tables:
                with cursor.copy(f"COPY {table} TO STDOUT (FORMAT binary)") as dump:
                    yield b"".join(dump)
    if context.settings.s3_endpoint:
        client, bucket = context.store.client, context.store.bucket
        for found in client.list_objects(bucket, recursive=True, include_version=True):
            if not found.is_delete_marker:
                yield client.get_object(bucket, found.object_name, version_id=found.version_id).data


def traces(context, *needles):
    """Those of the needles that are stored anywhere. The tests' archives and the packs are not compressed."""
    wanted = {needle: needle.encode() if isinstance(needle, str) else needle for needle in needles}
    return {needle for content in stored_bytes(context) for needle, raw in wanted.items() if raw in content}


def undeclared(context):
    """The objects that a row names and no feature lists for the inventory."""
    with context.db.read() as session:
        listed = {held.key for feature in FEATURES for held in feature.held(session, context.settings)}
    return referenced_keys(context) - listed
