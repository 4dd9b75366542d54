"""What all tables share."""

import uuid
from datetime import UTC, datetime
from typing import Annotated, Any

from sqlalchemy import JSON, BigInteger, DateTime, Dialect, Integer, MetaData, TypeDecorator, func, select
from sqlalchemy.orm import DeclarativeBase, InstrumentedAttribute, Session

Json = dict[str, Any]
BigInt = Annotated[int, BigInteger]  # for a column that counts items, requests or jobs
LARGEST_INTEGER = 2**31 - 1
LARGEST_ID = 2**53 - 1  # of a BigInt, so that any reader of JSON holds it exactly
TURN = "its turn to write to the database"  # as messages say what was waited for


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
