"""Keeping removed vectors out of an idle process's memory."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog
from fastapi import FastAPI

from reidloop_services.galleries.search import Searcher

CHECK_SECONDS = 1.0


@asynccontextmanager
async def dropping_stale_indexes(app: FastAPI) -> AsyncIterator[None]:
    stopping = threading.Event()
    threading.Thread(target=_watch, args=(app.state.searcher, stopping), daemon=True).start()
    try:
        yield
    finally:
        stopping.set()


def _watch(searcher: Searcher, stopping: threading.Event) -> None:
    while not stopping.wait(CHECK_SECONDS):
        try:
            searcher.drop_stale_indexes()
        except Exception as error:
            structlog.get_logger().warning("dropped every cached index", error=str(error))
