"""Loading versions before a request needs them."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog
from fastapi import FastAPI

from reidloop_services.core.timeouts import Budget, within
from reidloop_services.models.serving import ModelServer
from reidloop_services.updates.promotion import weights_needed_next

CHECK_SECONDS = 0.5


@asynccontextmanager
async def loading_ahead(app: FastAPI) -> AsyncIterator[None]:
    stopping = threading.Event()
    # No daemon: the interpreter must not end while ONNX Runtime is loading.
    threading.Thread(target=_watch, args=(app.state.models, stopping)).start()
    try:
        yield
    finally:
        stopping.set()


def _watch(models: ModelServer, stopping: threading.Event) -> None:
    failing = False
    while not stopping.is_set() and threading.main_thread().is_alive():
        try:
            with within(Budget.of_request(models.context.settings, for_search=True)):
                with models.context.db.read() as session:
                    keys = weights_needed_next(session)
                models.load_ahead(keys)
            failing = False
        except Exception as error:
            if not failing:
                structlog.get_logger().warning("cannot load versions ahead", error=str(error))
            failing = True
        stopping.wait(CHECK_SECONDS)
