"""Inserting many rows, with COPY on PostgreSQL. Rows are by column name, and no default is filled in."""

from collections.abc import Iterable, Sequence
from operator import itemgetter

import psycopg
from psycopg import sql
from sqlalchemy import Table, func, insert, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from reidloop_services.db.base import Base, Json

COPIED_FROM = 16  # fewer rows do not pay for the further round trips


def insert_rows(session: Session, model: type[Base], rows: Sequence[Json]) -> None:
    table = Base.metadata.tables[model.__tablename__]
    if _is_copied(session, rows):
        _copy(session, table, [*rows[0]], map(itemgetter(*rows[0]), rows))
    else:
        session.execute(insert(table), rows)


def insert_numbered(session: Session, model: type[Base], rows: Sequence[Json]) -> list[int]:
    """The ids that they got, which rise."""
    table = Base.metadata.tables[model.__tablename__]
    if not _is_copied(session, rows):
        adding = insert(table).returning(table.c.id, sort_by_parameter_order=True)
        return [*session.scalars(adding, rows)]
    sequence = select(func.pg_get_serial_sequence(table.name, "id")).scalar_subquery()
    drawn = select(func.array_agg(func.nextval(sequence))).select_from(func.generate_series(1, len(rows)))
    ids: list[int] = sorted(session.scalars(drawn).one())
    values = itemgetter(*rows[0])
    _copy(session, table, ["id", *rows[0]], ((id, *values(row)) for id, row in zip(ids, rows, strict=True)))
    return ids


def _is_copied(session: Session, rows: Sequence[Json]) -> bool:
    return len(rows) >= COPIED_FROM and session.get_bind().dialect.name == "postgresql"


def _copy(session: Session, table: Table, columns: list[str], rows: Iterable[Sequence[object]]) -> None:
    connection = session.connection()
    types = [table.c[name].type.compile(connection.dialect).lower() for name in columns]
    statement = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT BINARY)").format(
        sql.Identifier(table.name), sql.SQL(", ").join(map(sql.Identifier, columns))
    )
    driver = connection.connection.driver_connection
    assert driver is not None
    try:
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            copy.set_types(types)
            for row in rows:
                copy.write_row(row)
    except psycopg.Error as error:  # callers know an outage by SQLAlchemy's errors
        if driver.closed:
            connection.invalidate()
        raise DBAPIError.instance(f"COPY {table.name}", None, error, psycopg.Error) from error
