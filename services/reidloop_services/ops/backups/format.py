"""The backup's format: a tar that is written and read in one pass, so that it may go through a pipe."""

import base64
import hashlib
import io
import json
import os
import tarfile
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from itertools import islice
from typing import IO, Any, cast

from pydantic import AwareDatetime, BaseModel
from sqlalchemy import JSON, Connection, DateTime, LargeBinary, MetaData, Table, event, insert, select, text

from reidloop_services.core.db.base import Base, Json, UtcDateTime
from reidloop_services.core.errors import InvalidError
from reidloop_services.core.personal_data import PersonalData
from reidloop_services.ops.schema import DECLARED

BATCH = 1000
RETIRED_TABLES = ("upload_requests",)  # of earlier schemas; a migration moves their rows elsewhere

FORMAT = 1
MANIFEST, COUNTERS, CHECKSUM = "manifest.json", "counters.json", "sha256"
OBJECTS, TABLES = "objects/", "tables/"
MOST_DOCUMENT_BYTES = 2**20


# Rows as lines of JSON, for either database and at any revision of the schema.


def stored_tables(connection: Connection) -> list[Table]:
    """Ours, as the database has them now. Each comes after those that it refers to."""
    stored = MetaData()

    @event.listens_for(stored, "column_reflect")
    def use_our_types(_inspector: object, _table: Table, column: dict[str, Any]) -> None:
        if isinstance(column["type"], DateTime):
            column["type"] = UtcDateTime()
        elif isinstance(column["type"], JSON):
            column["type"] = JSON(none_as_null=True)

    stored.reflect(connection, only=lambda name, _: name in Base.metadata.tables or name in RETIRED_TABLES)
    return stored.sorted_tables


def read_rows(connection: Connection, table: Table) -> Iterator[Json]:
    """By primary key, which puts a version after its parent."""
    query = select(table).order_by(*table.primary_key).execution_options(yield_per=BATCH)
    names = table.c.keys()
    return (dict(zip(names, row, strict=True)) for row in connection.execute(query))


def _as_text(value: datetime | bytes) -> str:
    return value.isoformat() if isinstance(value, datetime) else base64.b64encode(value).decode()


ENCODER = json.JSONEncoder(default=_as_text, check_circular=False)


def as_line(row: Json) -> bytes:
    return f"{ENCODER.encode(row)}\n".encode()


def insert_lines(connection: Connection, table: Table, lines: IO[bytes]) -> None:
    by_type: dict[type, Callable[[str], object]] = {
        UtcDateTime: datetime.fromisoformat,
        LargeBinary: base64.b64decode,
    }
    parsers = {
        column.name: parse
        for column in table.c
        for kind, parse in by_type.items()
        if isinstance(column.type, kind)
    }
    while rows := [json.loads(line) for line in islice(lines, BATCH)]:
        for row in rows:
            row |= {name: parse(row[name]) for name, parse in parsers.items() if row[name] is not None}
        connection.execute(insert(table), rows)


def read_counters(connection: Connection, tables: list[Table]) -> dict[str, int]:
    """The last id that each table gave out. An erased item's id must never go to another."""
    if connection.dialect.name == "sqlite":
        return dict(connection.execute(text("SELECT name, seq FROM sqlite_sequence")).all())
    last = text(
        "SELECT last_value FROM pg_sequences "
        "WHERE format('%I.%I', schemaname, sequencename) = pg_get_serial_sequence(:table, :column)"
    )
    return {
        table.name: connection.scalar(last, {"table": table.name, "column": column.name}) or 0
        for table in tables
        if (column := table.autoincrement_column) is not None
    }


def set_counters(connection: Connection, tables: list[Table], counters: Mapping[str, int]) -> None:
    for table in tables:
        if (column := table.autoincrement_column) is None:
            continue
        largest = connection.scalar(select(column).order_by(column.desc()).limit(1))
        if not (last := max(largest or 0, counters.get(table.name, 0))):
            continue
        values = {"table": table.name, "column": column.name, "last": last}
        if connection.dialect.name == "sqlite":
            connection.execute(text("DELETE FROM sqlite_sequence WHERE name = :table"), values)
            connection.execute(text("INSERT INTO sqlite_sequence VALUES (:table, :last)"), values)
        else:
            connection.execute(text("SELECT setval(pg_get_serial_sequence(:table, :column), :last)"), values)


# What a backup leaves out, as the features declare it.


def is_left_out(table: str) -> bool:
    return any(
        isinstance(one, type) and one.__tablename__ == table for each in DECLARED for one in each.left_out
    )


class SavedTable:
    def __init__(self, name: str) -> None:
        self._name = name
        owners = (each for each in DECLARED if any(one.__tablename__ == name for one in each.backed_up))
        self._feature = PersonalData() if name in RETIRED_TABLES else next(owners)
        self.key_columns = [one.name for one in self._feature.objects if one.table.name == name]
        left_out = (one for one in self._feature.left_out if not isinstance(one, type))
        self._emptied = {one.name for one in left_out if one.table.name == name}

    def without_raw_data(self, row: Json) -> Json:
        saved = self._feature.for_backup(self._name, row)
        return saved | dict.fromkeys(self._emptied & row.keys()) if self._emptied else saved


class Manifest(BaseModel):
    format: int
    release: str
    revision: str
    created_at: AwareDatetime


def damaged(cause: str) -> InvalidError:
    return InvalidError("unusable_backup", f"This is not a whole backup: {cause}. Use another copy.")


class _Hashed:
    def __init__(self, content: IO[bytes], name: str, digest: "hashlib._Hash") -> None:
        self.content, self.digest = content, digest
        digest.update(name.encode(errors="replace"))

    def read(self, size: int = -1) -> bytes:
        chunk = self.content.read(size)
        self.digest.update(chunk)
        return chunk


class Writer:
    def __init__(self, target: IO[bytes], manifest: Manifest) -> None:
        self._tar, self._digest = tarfile.open(fileobj=target, mode="w|"), hashlib.sha256()  # noqa: SIM115
        self._time = int(manifest.created_at.timestamp())
        self.add(MANIFEST, io.BytesIO(manifest.model_dump_json(indent=2).encode()))

    def add(self, name: str, content: IO[bytes]) -> None:
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.mtime = content.seek(0, os.SEEK_END), 0o600, self._time
        content.seek(0)
        self._tar.addfile(member, _Hashed(content, name, self._digest))
        _forget_members(self._tar)

    def finish(self) -> None:
        self.add(CHECKSUM, io.BytesIO(self._digest.hexdigest().encode()))
        self._tar.close()


def members(source: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    """Each must be read to its end. What they hold counts only once the last has been given."""
    digest = hashlib.sha256()
    with tarfile.open(fileobj=source, mode="r|*") as tar:
        while member := tar.next():
            _forget_members(tar)
            if not member.isfile() or (content := tar.extractfile(member)) is None:
                raise damaged(f"{member.name!r} is no file")
            if member.name == CHECKSUM:
                if content.read(MOST_DOCUMENT_BYTES) != digest.hexdigest().encode():
                    raise damaged("its checksum does not match")
                return
            yield member.name, cast(IO[bytes], _Hashed(content, member.name, digest))
    raise damaged("it ends early")


def _forget_members(tar: tarfile.TarFile) -> None:
    """tarfile keeps every header, and a gallery may have millions of crops."""
    vars(tar)["members"].clear()
