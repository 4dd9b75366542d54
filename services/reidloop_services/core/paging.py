"""Lists, paged by a unique integer column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypedDict, TypeVar

from pydantic import BaseModel, Field
from sqlalchemy import BigInteger, Select
from sqlalchemy.orm import InstrumentedAttribute, Session

from reidloop_services.core.db.base import LARGEST_INTEGER
from reidloop_services.core.errors import InvalidError

Item = TypeVar("Item")
BACK, LAST = "before-", "last"


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None
    previous: str | None = Field(
        None, description="The cursor of the page before. `last` is that of the last"
    )


class Cursors(TypedDict):
    next: str | None
    previous: str | None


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
    ) -> tuple[Sequence[Item], Cursors]:
        is_backwards = (self.cursor or "").startswith((BACK, LAST))
        descends = newest_first != is_backwards
        if (edge := self._edge(key)) is not None:
            query = query.where(key < edge if descends else key > edge)
        rows = session.scalars(query.order_by(key.desc() if descends else key).limit(self.limit + 1)).all()
        page, goes_on = rows[: self.limit], len(rows) > self.limit
        if not page:
            return page, Cursors(next=None, previous=None)
        has_next, has_previous = goes_on, edge is not None
        if is_backwards:
            page, has_next, has_previous = page[::-1], has_previous, has_next
        return page, Cursors(
            next=str(getattr(page[-1], key.key)) if has_next else None,
            previous=f"{BACK}{getattr(page[0], key.key)}" if has_previous else None,
        )

    def _edge(self, key: InstrumentedAttribute[int]) -> int | None:
        if not self.cursor or self.cursor == LAST:
            return None
        number = self.cursor.removeprefix(BACK)
        largest = 2**63 - 1 if isinstance(key.type, BigInteger) else LARGEST_INTEGER
        if not (number.isdecimal() and len(number) < 20 and int(number) <= largest):
            raise InvalidError("invalid_cursor", "The cursor must be the `next` or `previous` of a page.")
        return int(number)
