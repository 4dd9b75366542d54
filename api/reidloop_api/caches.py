"""Keeping a process's indexes current between searches, and removed vectors out of its memory."""

import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import structlog
from fastapi import FastAPI
from starlette.concurrency import run_in_threadpool

from reidloop_services.core.timeouts import Budget, within
from reidloop_services.galleries.index.cache import Attendance
from reidloop_services.galleries.search import Searcher

CHECK_SECONDS = 1.0
LEAVING_SECONDS = 2.0


@asynccontextmanager
async def dropping_stale_indexes(app: FastAPI) -> AsyncIterator[None]:
    stopping = threading.Event()
    watcher = threading.Thread(target=_watch, args=(app.state.searcher, stopping), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        stopping.set()
        await run_in_threadpool(watcher.join, LEAVING_SECONDS)


def _watch(searcher: Searcher, stopping: threading.Event) -> None:
    attendance = Attendance(searcher.models.context)
    while not stopping.is_set():
        # Searches wait for it while it holds an index.
        with _logging_failure(), within(Budget.of_request(searcher.models.context.settings, for_search=True)):
            attendance.answer_after(searcher.drop_stale_indexes)
        stopping.wait(CHECK_SECONDS)
    with _logging_failure():
        attendance.leave()


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        structlog.get_logger().warning("cannot follow the galleries", error=str(error))
