"""Limits on requests: how many run at once, how large their bodies are, and how often a key may call."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from typing import NamedTuple

from anyio import to_thread
from fastapi import FastAPI, HTTPException, Request
from starlette.types import Message

from reidloop_api.problems import RateLimitedError
from reidloop_services.access.roles import Caller
from reidloop_services.core.errors import BusyError
from reidloop_services.core.timeouts import current_budget, waiting_for, within

# Requests of these kinds wait for a place.
PLACES = {"upload": 64, "reading": 32, "changing": 32, "monitoring": 4, "sign-in": 4, "key check": 8}
THREADS = 2000
WINDOW_SECONDS = 60

MIB = 2**20
OWN_BYTES = MIB  # of each body, so that large requests never shut out small ones
SHARED_BYTES = 512 * MIB  # for the rest of all searches' bodies, and as much again for all other bodies


# Places for requests. Each kind of request has its own, so that none can take another's last thread.


@asynccontextmanager
async def a_thread_for_each_place(_: FastAPI) -> AsyncIterator[None]:
    """The places bound the threads. The shared pool's own limit of 40 would be one queue for all kinds."""
    to_thread.current_default_thread_limiter().total_tokens = THREADS
    # Searches use asyncio's own pool, which takes half as long to hand work over.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS, "search"))
    yield


class Admission:
    """For the event loop alone, so that neither waiting nor a refusal needs a thread."""

    def __init__(self, image_requests: int) -> None:
        self._limit = image_requests
        self._with_images: defaultdict[str, int] = defaultdict(int)
        self._places = {kind: asyncio.Semaphore(count) for kind, count in PLACES.items()}

    @asynccontextmanager
    async def place(self, kind: str) -> AsyncIterator[None]:
        try:
            with waiting_for(f"a place among the {kind} requests") as budget:
                async with asyncio.timeout(budget.wait_seconds):
                    await self._places[kind].acquire()
        except TimeoutError:
            raise _full(PLACES[kind], kind, "Try again shortly, or add API processes.") from None
        try:
            yield
        finally:
            self._places[kind].release()

    async def check_key(self, check: Callable[[], Caller]) -> Caller:
        """Searches wait here too, so it is done with search's connections."""
        budget = current_budget()
        async with self.place("key check"):
            with within(budget if budget.for_search else replace(budget, for_search=True)):
                return await asyncio.to_thread(check)

    @asynccontextmanager
    async def place_with_images(self, action: str) -> AsyncIterator[None]:
        """These are queues for the network already, so nobody waits to join one."""
        if self._with_images[action] >= self._limit:
            remedy = "Try again shortly, add API processes, or raise REIDLOOP_MAX_QUEUED_REQUESTS."
            raise _full(self._limit, action, remedy)
        self._with_images[action] += 1
        try:
            yield
        finally:
            self._with_images[action] -= 1


def _full(limit: int, kind: str, remedy: str) -> BusyError:
    held = f"The server holds {limit} {kind} requests already, which is its limit."
    return BusyError("busy", f"{held} Nothing was done. {remedy}")


# Limits on the bodies that are parsed whole. Archives stream, and have a limit of their own.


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


# A limit on each key's requests, counted in this process.


class RateLimit:
    """Asked as soon as the caller is known, so that a refusal costs no body and no audit entry."""

    def __init__(self, per_minute: int) -> None:
        self._limit = per_minute
        self._windows: dict[int | None, tuple[float, int]] = {}  # by key, its end and its requests

    def admit(self, caller: Caller) -> Caller:
        """For the event loop alone."""
        now = time.time()
        end, count = self._windows.get(caller.key_id, (now, 0))
        if not now < end <= now + WINDOW_SECONDS:
            end, count = now + WINDOW_SECONDS, 0
        self._windows[caller.key_id] = end, count + 1
        if not self._limit or count < self._limit:
            return caller
        wait = math.ceil(end - now)
        raise RateLimitedError(
            f"This key has passed its limit of {self._limit:,} requests a minute. "
            f"Wait {wait} seconds, or raise REIDLOOP_REQUESTS_PER_MINUTE.",
            wait,
        )
