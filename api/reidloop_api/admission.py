"""The limit on requests that wait for the network."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from anyio import to_thread

from reidloop_api.problems import BusyError
from reidloop_services.access.callers import Action


class Admission:
    """For the event loop alone, so a refusal needs no thread. Each action has a queue of its own."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.queued: Counter[str] = Counter()

    @contextmanager
    def place(self, action: Action) -> Iterator[None]:
        if self.queued[action.name] >= self.limit:
            raise BusyError(
                "busy",
                f"The server holds {self.limit} {action.name} requests already, which is its limit. Nothing "
                "was done. Try again shortly, add API processes, or raise REIDLOOP_MAX_QUEUED_REQUESTS.",
            )
        # Each brings a thread to wait in, or the queue would fill the pool that every route shares.
        pool = to_thread.current_default_thread_limiter()
        self.queued[action.name] += 1
        pool.total_tokens += 1
        try:
            yield
        finally:
            self.queued[action.name] -= 1
            pool.total_tokens -= 1
