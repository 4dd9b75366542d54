"""Restoring a backup into an empty installation, on which nothing runs yet."""

import json
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from typing import IO

from sqlalchemy import Connection, text, update

from reidloop_services.backups import rows, stream
from reidloop_services.backups.contents import is_left_out
from reidloop_services.backups.erasure_list import ErasureList, what_is_unknown
from reidloop_services.backups.erasures import Applied, apply_erasures
from reidloop_services.backups.restrictions import (
    revoke_keys,
    set_evaluation_deadlines,
    set_gallery_options,
    skip_used_ids,
)
from reidloop_services.backups.unfinished import settle_jobs
from reidloop_services.context import Context
from reidloop_services.db.base import new_id
from reidloop_services.db.migrations import known_revisions, stored_schema, upgrade
from reidloop_services.errors import ConflictError, InvalidError
from reidloop_services.jobs.tables import Stage
from reidloop_services.objects.markers import (
    MARKER,
    RESTORING,
    installation_id,
    rename_installation,
    unfinished_restore,
)
from reidloop_services.objects.trash import delete_objects, empty_trash
from reidloop_services.privacy.orphans import referenced_keys
from reidloop_services.storage import keys
from reidloop_services.updates.starter import rows_beyond_the_starter

SAFE_KEY = re.compile(r"[\w-][\w.-]*(/[\w-][\w.-]*)+", re.ASCII)


@dataclass(frozen=True)
class Restored:
    created_at: datetime
    release: str
    failed_jobs: list[str]  # each needs its upload again
    erasures: Applied
    revoked_keys: list[str]
    changed_galleries: list[str]  # their options are the list's
    unknown: str  # what it could not know


def restore(context: Context, source: IO[bytes], listed: ErasureList | None = None) -> Restored:
    """The service refuses to start on a restore that stopped, and a second restore replaces it."""
    context.store.prepare()
    installation = _claim(context)
    with ExitStack() as files:
        try:
            members = stream.members(source)
            manifest = _read_manifest(*next(members))
            context.store.put_bytes(RESTORING, installation.encode())
            context.store.delete(_stored_keys(context))
            unpacked = _unpack(context, members, files)
        except (tarfile.TarError, EOFError, StopIteration) as error:
            raise stream.damaged(str(error) or "it is empty") from None
        with context.db.restructure() as connection:
            _load(connection, manifest.revision, unpacked, installation)
    context.store.put_bytes(MARKER, installation.encode())
    failed = settle_jobs(context)
    erasures, restrictions = (listed.erasures, listed.restrictions) if listed else ([], None)
    skip_used_ids(context, restrictions, erasures)
    revoked = revoke_keys(context, restrictions) if restrictions else []
    changed = set_gallery_options(context, restrictions, manifest.created_at) if restrictions else []
    set_evaluation_deadlines(context, restrictions, manifest.created_at)
    applied = apply_erasures(context, erasures)
    empty_trash(context)
    context.db.scrub()
    named = referenced_keys(context)  # the rest was deleted while the backup ran
    delete_objects(context, (key for key in _stored_keys(context) if key not in named))
    with context.db.write() as session:
        session.execute(update(Stage).where(Stage.state == "queued").values(sent_at=None))
    context.store.delete([RESTORING])
    unknown = what_is_unknown(listed, manifest.created_at)
    return Restored(manifest.created_at, manifest.release, failed, applied, revoked, changed, unknown)


def _claim(context: Context) -> str:
    """The id for the installation, if it holds only the starter, or the work of a restore that stopped."""
    stored_schema(context.db)
    unfinished = unfinished_restore(context.store)
    with context.db.read() as session:
        tables = {table.name: table for table in rows.stored_tables(session.connection())}
        if unfinished and "installation" in tables and installation_id(session) == unfinished:
            tables = {}
        used = [
            f"the database has {name.replace('_', ' ')}"
            for name, table in tables.items()
            if not is_left_out(name) and session.execute(rows_beyond_the_starter(table).limit(1)).first()
        ]
    if not unfinished and any(not key.startswith(keys.STARTER) for key in _stored_keys(context)):
        used.append("the store has objects")
    if used:
        raise ConflictError(
            "target_not_empty",
            f"A restore needs an empty installation, but {used[0]}. Use a new home, or database and bucket.",
        )
    return unfinished or new_id()


def _stored_keys(context: Context) -> Iterator[str]:
    return (found.key for prefix in keys.TOP_LEVEL for found in context.store.list(prefix))


def _read_manifest(name: str, content: IO[bytes]) -> stream.Manifest:
    try:
        fields = json.loads(content.read(stream.MOST_DOCUMENT_BYTES)) if name == stream.MANIFEST else {}
        is_newer = fields["format"] > stream.FORMAT or fields["revision"] not in known_revisions()
        if not is_newer:
            return stream.Manifest.model_validate(fields)
    except (ValueError, LookupError, TypeError):
        raise stream.damaged("it does not begin with a manifest") from None
    raise InvalidError(
        "unusable_backup",
        f"The backup comes from a newer release, {fields.get('release')}. Upgrade reidloop.",
    )


def _unpack(
    context: Context, members: Iterator[tuple[str, IO[bytes]]], files: ExitStack
) -> dict[str, IO[bytes]]:
    """Objects go to the store. The rest waits in files until the checksum has been seen."""
    unpacked: dict[str, IO[bytes]] = {}
    for name, content in members:
        key = name.removeprefix(stream.OBJECTS)
        if name.startswith(stream.OBJECTS) and key.startswith(keys.TOP_LEVEL) and SAFE_KEY.fullmatch(key):
            context.store.put(key, content)
        elif name == stream.COUNTERS or name.startswith(stream.TABLES):
            file = unpacked[name] = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(content, file)
            file.seek(0)
        else:
            raise stream.damaged(f"it holds {name!r}")
    return unpacked


def _load(connection: Connection, revision: str, unpacked: dict[str, IO[bytes]], installation: str) -> None:
    """The rows go into the schema that they came from, and the migrations then bring them up to date."""
    for table in reversed(rows.stored_tables(connection)):
        table.drop(connection)
    connection.execute(text("DROP TABLE IF EXISTS alembic_version"))
    upgrade(connection, revision)
    tables = rows.stored_tables(connection)
    for table in tables:
        if lines := unpacked.get(f"{stream.TABLES}{table.name}.jsonl"):
            rows.insert_lines(connection, table, lines)
    counters = json.load(unpacked[stream.COUNTERS])
    rows.set_counters(connection, tables, counters)
    upgrade(connection)
    rename_installation(connection, installation)
