"""Places for requests. Each kind of request has its own, so that none can take another's last thread."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

from anyio import to_thread
from fastapi import FastAPI

from reidloop_api.problems import BusyError
from reidloop_services.access.roles import Caller
from reidloop_services.core.timeouts import current_budget, waiting_for, within

# Requests of these kinds wait for a place.
PLACES = {"upload": 64, "reading": 32, "changing": 32, "monitoring": 4, "sign-in": 4, "key check": 8}
THREADS = 2000


@asynccontextmanager
async def a_thread_for_each_place(_: FastAPI) -> AsyncIterator[None]:
    """The places bound the threads. The shared pool's own limit of 40 would be one queue for all kinds."""
    to_thread.current_default_thread_limiter().total_tokens = THREADS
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
                return await to_thread.run_sync(check)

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
