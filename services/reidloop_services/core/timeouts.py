"""How long the work at hand may wait, and whether anyone still wants it.

A budget is a context variable, so it follows a request into its threads, and no use case passes it on.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import monotonic
from typing import Self

from reidloop_services.core.errors import ServiceError
from reidloop_services.core.settings import Settings

STATEMENT_WAITS = 4  # a request's statement may run this many times as long as the request may wait


class OverdueError(TimeoutError):
    """No ServiceError, since a stage that meets it must get another attempt."""

    def __init__(self, awaited: str, seconds: float) -> None:
        super().__init__(f"waited {seconds:g} seconds for {awaited}")
        self.awaited, self.seconds = awaited, seconds


class AbandonedError(ServiceError):
    """The client has left, or has been told that its search is overdue."""

    status = 408


@dataclass
class Budget:
    """The defaults are those of workers and commands."""

    wait_seconds: float = 120  # for a server's next byte, a connection or a turn
    statement_seconds: float | None = 3600  # for work that says nothing until it is done
    is_request: bool = False
    for_search: bool = False  # it may use what is kept for search
    is_abandoned: bool = False
    awaited: str | None = None
    progressed_at: float = field(default_factory=monotonic)

    @classmethod
    def of_request(cls, settings: Settings, *, for_search: bool = False) -> Self:
        wait = settings.wait_seconds
        return cls(wait, STATEMENT_WAITS * wait, is_request=True, for_search=for_search)

    def note_progress(self) -> None:
        """A search that goes on, however long, is not overdue."""
        self.progressed_at = monotonic()

    def require_wanted(self) -> None:
        if self.is_abandoned:
            raise AbandonedError("abandoned", "Nobody waits for the reply, so the work was stopped.")


_budget: ContextVar[Budget] = ContextVar("budget")


def current_budget() -> Budget:
    return _budget.get(None) or Budget()


@contextmanager
def within(budget: Budget) -> Iterator[Budget]:
    token = _budget.set(budget)
    try:
        yield budget
    finally:
        _budget.reset(token)


@contextmanager
def waiting_for(awaited: str) -> Iterator[Budget]:
    """So that an overdue search can say what it waits for."""
    budget = current_budget()
    outer, budget.awaited = budget.awaited, awaited
    try:
        yield budget
    finally:
        budget.awaited = outer


@contextmanager
def holding(places: threading.Semaphore, awaited: str) -> Iterator[None]:
    with waiting_for(awaited) as budget:
        if not places.acquire(timeout=budget.wait_seconds):
            raise OverdueError(awaited, budget.wait_seconds)
    try:
        yield
    finally:
        places.release()
