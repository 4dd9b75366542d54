"""Rows as lines of JSON, for either database and at any revision of the schema."""

import base64
import json
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from itertools import islice
from typing import IO, Any

from sqlalchemy import JSON, Connection, DateTime, LargeBinary, MetaData, Table, event, insert, select, text

from reidloop_services.db.base import Base, Json, UtcDateTime

BATCH = 1000
RETIRED_TABLES = ("upload_requests",)  # of earlier schemas; a migration moves their rows elsewhere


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
    return (dict(row) for row in connection.execute(query).mappings())


def as_line(row: Json) -> bytes:
    def as_text(value: datetime | bytes) -> str:
        return value.isoformat() if isinstance(value, datetime) else base64.b64encode(value).decode()

    return f"{json.dumps(row, default=as_text)}\n".encode()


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
