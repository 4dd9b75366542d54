"""What all tables share: their base class, their column types, and inserting many rows."""

import uuid
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from operator import itemgetter
from typing import Annotated, Any

import psycopg
from psycopg import sql
from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    Integer,
    MetaData,
    Table,
    TypeDecorator,
    func,
    insert,
    select,
)
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import DeclarativeBase, InstrumentedAttribute, Session

Json = dict[str, Any]
BigInt = Annotated[int, BigInteger]  # for a column that counts items, requests or jobs
LARGEST_INTEGER = 2**31 - 1
LARGEST_ID = 2**53 - 1  # of a BigInt, so that any reader of JSON holds it exactly
TURN = "its turn to write to the database"  # as messages say what was waited for

COPIED_FROM = 16  # fewer rows do not pay for the further round trips


def new_id() -> str:
    return uuid.uuid4().hex


def now() -> datetime:
    return datetime.now(UTC)


def as_utc(moment: datetime) -> datetime:
    """A time without a zone is taken as UTC."""
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def next_number(session: Session, column: InstrumentedAttribute[int]) -> int:
    """Writers take turns, so these numbers follow the order of commits."""
    return (session.scalar(select(func.max(column))) or 0) + 1


class UtcDateTime(TypeDecorator[datetime]):
    """SQLite drops the zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and as_utc(value)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and as_utc(value)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map = {  # noqa: RUF012
        BigInt: BigInteger().with_variant(Integer, "sqlite"),  # which has 64 bits, and alone counts by itself
        datetime: UtcDateTime,
        Json: JSON(none_as_null=True),
        list[str]: JSON(none_as_null=True),
        list[int]: JSON(none_as_null=True),
    }


# Inserting many rows, with COPY on PostgreSQL. Rows are by column name, and no default is filled in.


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
