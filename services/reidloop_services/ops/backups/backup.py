"""Backing up while the service runs."""

import io
import json
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import IO

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import now
from reidloop_services.core.db.migrations import revision_of, stored_schema
from reidloop_services.core.errors import ConflictError
from reidloop_services.core.objects import require_finished_restore
from reidloop_services.core.storage.store import MissingObjectError
from reidloop_services.ops.backups import format
from reidloop_services.ops.backups.format import SavedTable, is_left_out


@dataclass(frozen=True)
class BackedUp:
    revision: str
    rows: int
    objects: int
    missing: list[str]  # objects that a row names and the store has lost


@dataclass
class _Snapshot:
    """The rows of one moment. They wait in files, so that no transaction waits for the store or a pipe."""

    tables: dict[str, IO[bytes]] = field(default_factory=dict)
    counters: dict[str, int] = field(default_factory=dict)
    keys: set[str] = field(default_factory=set)
    rows: int = 0


def back_up(context: Context, target: IO[bytes]) -> BackedUp:
    """The schema may be older than this release, so a backup can come before the migration.

    Objects never change, but one may be deleted between the snapshot and its copy. Then a later snapshot
    is taken, of which only the new objects are left to copy. No deletion has to wait.
    """
    if (revision := stored_schema(context.db).found) is None:
        raise ConflictError("no_data", "The database is empty. Check REIDLOOP_HOME or REIDLOOP_DATABASE_URL.")
    require_finished_restore(context.store)
    manifest = format.Manifest(
        format=format.FORMAT, release=version("reidloop"), revision=revision, created_at=now()
    )
    writer, copied, missing = format.Writer(target, manifest), set[str](), set[str]()
    while True:
        with ExitStack() as files:
            snapshot = _take_snapshot(context, revision, files)
            missed = _copy(context, writer, snapshot.keys, copied)
            if missed <= missing:  # none, or only those whose rows outlived them
                for name, lines in snapshot.tables.items():
                    writer.add(f"{format.TABLES}{name}.jsonl", lines)
                writer.add(format.COUNTERS, io.BytesIO(json.dumps(snapshot.counters).encode()))
                writer.finish()
                return BackedUp(revision, snapshot.rows, len(snapshot.keys - missed), sorted(missed))
            missing |= missed


def _take_snapshot(context: Context, revision: str, files: ExitStack) -> _Snapshot:
    snapshot = _Snapshot()
    with context.db.read() as session:
        connection = session.connection()
        if revision_of(connection) != revision:
            raise ConflictError("schema_mismatch", "The database was migrated meanwhile. Back it up again.")
        tables = [table for table in format.stored_tables(connection) if not is_left_out(table.name)]
        for table in tables:
            lines = snapshot.tables[table.name] = files.enter_context(tempfile.TemporaryFile(buffering=2**18))  # noqa: SIM115
            saved = SavedTable(table.name)
            for whole in format.read_rows(connection, table):
                row = saved.without_raw_data(whole)
                lines.write(format.as_line(row))
                snapshot.keys.update(filter(None, map(row.get, saved.key_columns)))
                snapshot.rows += 1
        snapshot.counters = format.read_counters(connection, tables)
    return snapshot


def _copy(context: Context, writer: format.Writer, keys: set[str], copied: set[str]) -> set[str]:
    """Gives the keys that the store does not have."""
    for key in sorted(keys - copied):
        try:
            content = context.store.open(key)
        except MissingObjectError:
            continue
        with content:
            writer.add(f"{format.OBJECTS}{key}", content)
        copied.add(key)
    return keys - copied
