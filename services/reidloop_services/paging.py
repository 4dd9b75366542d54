"""Lists, paged by a unique integer column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import BaseModel
from sqlalchemy import BigInteger, Select
from sqlalchemy.orm import InstrumentedAttribute, Session

from reidloop_services.db.base import LARGEST_INTEGER
from reidloop_services.errors import InvalidError

Item = TypeVar("Item")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None


@dataclass(frozen=True)
class Paging:
    limit: int = 100
    cursor: str | None = None

    def fetch(
        self,
        session: Session,
        query: Select[Item],
        key: InstrumentedAttribute[int],
        newest_first: bool = False,
    ) -> tuple[Sequence[Item], str | None]:
        if self.cursor:
            largest = 2**63 - 1 if isinstance(key.type, BigInteger) else LARGEST_INTEGER
            if not (self.cursor.isdecimal() and len(self.cursor) < 20 and int(self.cursor) <= largest):
                raise InvalidError("invalid_cursor", "The cursor must be the `next` of an earlier page.")
            query = query.where(key < int(self.cursor) if newest_first else key > int(self.cursor))
        rows = session.scalars(
            query.order_by(key.desc() if newest_first else key).limit(self.limit + 1)
        ).all()
        page = rows[: self.limit]
        return page, str(getattr(page[-1], key.key)) if len(rows) > self.limit else None
