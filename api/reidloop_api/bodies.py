"""Limits on the bodies that are parsed whole. Archives stream, and have a limit of their own."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fastapi import HTTPException, Request
from starlette.types import Message

from reidloop_api.problems import BusyError
from reidloop_services.core.timeouts import current_budget

MIB = 2**20
OWN_BYTES = MIB  # of each body, so that large requests never shut out small ones
SHARED_BYTES = 512 * MIB  # for the rest of all searches' bodies, and as much again for all other bodies


class BodyLimit(NamedTuple):
    size: int
    values: int | None = None  # JSON is parsed on the event loop, at a cost for each value


WITH_IMAGES = BodyLimit(256 * MIB)
WITH_VECTORS = BodyLimit(96 * MIB, values=5_000_000)  # 10,000 vectors of 384 values, with their labels
PLAIN = BodyLimit(2 * MIB, values=50_000)  # the largest transfer declares 30,000


class Bodies:
    """Counts bytes as they arrive, since a declared length costs its sender nothing."""

    def __init__(self) -> None:
        self._shared: Counter[bool] = Counter()

    @contextmanager
    def limited(self, request: Request, limit: BodyLimit) -> Iterator[Request]:
        declared, for_search = int(request.headers.get("content-length", 0)), current_budget().for_search
        size = values = borrowed = 0

        async def receive() -> Message:
            nonlocal size, values, borrowed
            _require_within(declared, limit.size, "bytes")
            message = await request.receive()
            chunk = message.get("body", b"")
            size += len(chunk)
            _require_within(size, limit.size, "bytes")
            if limit.values:
                values += sum(map(chunk.count, (b",", b"[", b"{")))
                _require_within(values, limit.values, "values")
            if (more := size - OWN_BYTES - borrowed) > 0:
                if self._shared[for_search] + more > SHARED_BYTES:
                    raise BusyError(
                        "busy",
                        "The server holds as many large requests as its memory allows. Nothing was done. "
                        "Try again shortly, or send fewer images at a time.",
                    )
                self._shared[for_search] += more
                borrowed += more
            return message

        try:
            yield Request(request.scope, receive)
        finally:
            self._shared[for_search] -= borrowed


def _require_within(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise HTTPException(413, f"The body passes the limit of {limit:,} {unit}. Split it")
