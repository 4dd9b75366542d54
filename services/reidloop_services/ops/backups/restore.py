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

from sqlalchemy import Connection, select, text, update

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import new_id
from reidloop_services.core.db.migrations import known_revisions, stored_schema, upgrade
from reidloop_services.core.errors import ConflictError, InvalidError
from reidloop_services.core.objects import (
    MARKER,
    RESTORING,
    delete_objects,
    empty_trash,
    installation_id,
    rename_installation,
    unfinished_restore,
)
from reidloop_services.core.storage import keys
from reidloop_services.erased.people import credit
from reidloop_services.erased.tables import Erasure
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.scheduler import restart
from reidloop_services.jobs.tables import ACTIVE, Job, Stage
from reidloop_services.ops.backups import format
from reidloop_services.ops.backups.erasures import (
    Applied,
    ErasureList,
    apply_erasures,
    revoke_keys,
    set_evaluation_deadlines,
    set_gallery_options,
    skip_used_ids,
    what_is_unknown,
)
from reidloop_services.ops.backups.format import is_left_out
from reidloop_services.ops.job_control import kind_of
from reidloop_services.privacy.orphans import referenced_keys
from reidloop_services.privacy.registry import FEATURES
from reidloop_services.updates.rewinding import has_version
from reidloop_services.updates.starter import rows_beyond_the_starter

SAFE_KEY = re.compile(r"[\w-][\w.-]*(/[\w-][\w.-]*)+", re.ASCII)


# What becomes of the jobs that a backup caught unfinished.


def settle_jobs(context: Context) -> list[str]:
    """Those that need their upload fail, and are given. The others go on when a worker starts."""
    failed = []
    with context.db.write() as session:
        for erasure in session.scalars(select(Erasure).join(Job).where(Job.state != "succeeded")).all():
            restart(session, erasure.job)  # its person may still be in the objects that were backed up
            if erasure.person_digest and not (erasure.is_found or any(erasure.removed.values())):
                # With nothing to its name it would leave the list, and the next upload would bring them back.
                credit(session, "archives_left_out_of_backup", {erasure.id: 1})
        for job in session.scalars(select(Job).where(Job.state.in_(ACTIVE)).order_by(Job.number)).all():
            kind, stage = kind_of(job), job.current_stage
            if kind.lost_upload and not (kind.only_deletion_is_left(job) or has_version(session, job)):
                scheduler.fail(stage, "upload_purged", kind.lost_upload)
                failed.append(job.id)
            else:
                scheduler.requeue(stage)
        for feature in FEATURES:
            feature.restored(session, failed)
    return failed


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
            members = format.members(source)
            manifest = _read_manifest(*next(members))
            context.store.put_bytes(RESTORING, installation.encode())
            context.store.delete(_stored_keys(context))
            unpacked = _unpack(context, members, files)
        except (tarfile.TarError, EOFError, StopIteration) as error:
            raise format.damaged(str(error) or "it is empty") from None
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
        tables = {table.name: table for table in format.stored_tables(session.connection())}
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


def _read_manifest(name: str, content: IO[bytes]) -> format.Manifest:
    try:
        fields = json.loads(content.read(format.MOST_DOCUMENT_BYTES)) if name == format.MANIFEST else {}
        is_newer = fields["format"] > format.FORMAT or fields["revision"] not in known_revisions()
        if not is_newer:
            return format.Manifest.model_validate(fields)
    except (ValueError, LookupError, TypeError):
        raise format.damaged("it does not begin with a manifest") from None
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
        key = name.removeprefix(format.OBJECTS)
        if name.startswith(format.OBJECTS) and key.startswith(keys.TOP_LEVEL) and SAFE_KEY.fullmatch(key):
            context.store.put(key, content)
        elif name == format.COUNTERS or name.startswith(format.TABLES):
            file = unpacked[name] = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(content, file)
            file.seek(0)
        else:
            raise format.damaged(f"it holds {name!r}")
    return unpacked


def _load(connection: Connection, revision: str, unpacked: dict[str, IO[bytes]], installation: str) -> None:
    """The rows go into the schema that they came from, and the migrations then bring them up to date."""
    for table in reversed(format.stored_tables(connection)):
        table.drop(connection)
    connection.execute(text("DROP TABLE IF EXISTS alembic_version"))
    upgrade(connection, revision)
    tables = format.stored_tables(connection)
    for table in tables:
        if lines := unpacked.get(f"{format.TABLES}{table.name}.jsonl"):
            format.insert_lines(connection, table, lines)
    counters = json.load(unpacked[format.COUNTERS])
    format.set_counters(connection, tables, counters)
    upgrade(connection)
    rename_installation(connection, installation)
