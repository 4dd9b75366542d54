"""The threads that keep an API process's indexes and networks ready between requests."""

import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import structlog
from fastapi import FastAPI
from starlette.concurrency import run_in_threadpool

from reidloop_services.core.timeouts import Budget, within
from reidloop_services.galleries.index.cache import Attendance
from reidloop_services.galleries.search import Searcher
from reidloop_services.models.serving import ModelServer
from reidloop_services.updates.promotion import weights_needed_next

INDEX_CHECK_SECONDS = 1.0
LEAVING_SECONDS = 2.0

VERSION_CHECK_SECONDS, FIRST_LOAD_SECONDS = 0.5, 10


# Keeping a process's indexes current between searches, and removed vectors out of its memory.


@asynccontextmanager
async def dropping_stale_indexes(app: FastAPI) -> AsyncIterator[None]:
    stopping = threading.Event()
    watcher = threading.Thread(target=_watch_indexes, args=(app.state.searcher, stopping), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        stopping.set()
        await run_in_threadpool(watcher.join, LEAVING_SECONDS)


def _watch_indexes(searcher: Searcher, stopping: threading.Event) -> None:
    attendance = Attendance(searcher.models.context)
    while not stopping.is_set():
        # Searches wait for it while it holds an index.
        with _logging_failure(), within(Budget.of_request(searcher.models.context.settings, for_search=True)):
            attendance.answer_after(searcher.drop_stale_indexes)
        stopping.wait(INDEX_CHECK_SECONDS)
    with _logging_failure():
        attendance.leave()


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        structlog.get_logger().warning("cannot follow the galleries", error=str(error))


# Loading versions before a request needs them.


@asynccontextmanager
async def loading_ahead(app: FastAPI) -> AsyncIterator[None]:
    stopping = threading.Event()
    # No daemon: the interpreter must not end while ONNX Runtime is loading.
    threading.Thread(target=_watch_versions, args=(app.state.models, stopping)).start()
    try:
        yield
    finally:
        stopping.set()
        app.state.finder.close()


def load_live_version(models: ModelServer) -> None:
    """Before the first request, since on a busy machine a search would give up on a model that loads."""

    def load() -> None:
        with suppress(Exception):  # The watcher tries again, and tells of a failure.
            _load_next(models, most=1)

    loader = threading.Thread(target=load)
    loader.start()
    loader.join(FIRST_LOAD_SECONDS)


def _load_next(models: ModelServer, most: int | None = None) -> None:
    with within(Budget.of_request(models.context.settings, for_search=True)):
        with models.context.db.read() as session:
            keys = weights_needed_next(session)
        models.load_ahead(keys[:most])


def _watch_versions(models: ModelServer, stopping: threading.Event) -> None:
    failing = False
    while not stopping.is_set() and threading.main_thread().is_alive():
        try:
            _load_next(models)
            failing = False
        except Exception as error:
            if not failing:
                structlog.get_logger().warning("cannot load versions ahead", error=str(error))
            failing = True
        stopping.wait(VERSION_CHECK_SECONDS)
