"""Giving a stored object its row before the sweeper can take it for an orphan.

An attempt's own objects need none of this: the sweeper leaves those of a running job alone.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import IO, cast

from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.db.database import WAIT_SECONDS
from reidloop_services.errors import ServiceError
from reidloop_services.settings import Settings


class StalledError(TimeoutError):
    """No ServiceError, since a stage that meets it must get another attempt."""


def require_recent(settings: Settings, stored_since: datetime) -> None:
    """In the transaction that records objects, none of which was in the store before that time."""
    seconds = (now() - stored_since).total_seconds()
    for_the_commit = min(WAIT_SECONDS, settings.orphan_seconds / 2)
    if seconds > settings.orphan_seconds - for_the_commit:
        raise StalledError(f"storing took {seconds:.0f} s, which is too near REIDLOOP_ORPHAN_SECONDS")


class _TimedReader(io.RawIOBase):
    """An upload may take hours, but its object appears only after the last read."""

    def __init__(self, content: IO[bytes]) -> None:
        self.content, self.read_at = content, now()

    def read(self, size: int = -1) -> bytes:
        chunk = self.content.read(size)
        self.read_at = now()
        return chunk


@contextmanager
def stored(context: Context, key: str, content: IO[bytes]) -> Iterator[Session]:
    """Gives the transaction that records the object. If that refuses it, the object goes at once."""
    reader = _TimedReader(content)
    context.store.put(key, cast(IO[bytes], reader))
    try:
        with context.db.write() as session:
            yield session
            require_recent(context.settings, reader.read_at)
    except (ServiceError, StalledError):  # after any other fault the row may exist; the sweeper decides
        context.store.delete([key])
        raise
