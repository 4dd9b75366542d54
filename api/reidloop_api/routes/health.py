"""The routes that monitoring reads: whether the service is alive and ready, and its metrics."""

import asyncio
from collections.abc import Callable, Collection
from typing import Annotated, Literal

import structlog
from anyio import from_thread
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.concurrency import run_in_threadpool

from reidloop_api.dependencies import ContextDep
from reidloop_api.guard import needs
from reidloop_api.routing import BoundedRoute
from reidloop_services.access import roles
from reidloop_services.core.context import Context
from reidloop_services.core.errors import UnavailableError
from reidloop_services.core.health import readiness_checks
from reidloop_services.core.timeouts import Budget, within
from reidloop_services.ops.metrics import InstallationMetrics

router = APIRouter(tags=["health"])
SPARABLE = {"broker": "broker", "store": "object store"}

metrics_router = APIRouter(tags=["health"], route_class=BoundedRoute)


# Asking all servers at once, with a deadline, and each only once at a time.


class Readiness:
    """Probes that come while a server is silent share the question that is open, and so hold one thread."""

    def __init__(self, context: Context, ping_broker: Callable[[], None]) -> None:
        self._checks = readiness_checks(context, ping_broker)
        self._seconds = context.settings.search_seconds / 2
        self._asked: dict[str, asyncio.Task[bool]] = {}

    async def failing(self, without: Collection[str] = ()) -> list[str]:
        asked = {server: self._ask(server) for server in self._checks if server not in without}
        answered, _ = await asyncio.wait(asked.values(), timeout=self._seconds)
        return [server for server, answer in asked.items() if not (answer in answered and answer.result())]

    def _ask(self, server: str) -> asyncio.Task[bool]:
        if server not in self._asked or self._asked[server].done():
            self._asked[server] = asyncio.create_task(run_in_threadpool(self._passes, server))
        return self._asked[server]

    def _passes(self, server: str) -> bool:
        try:
            # With search's connections, since a process that can search should get requests.
            with within(Budget(self._seconds, self._seconds, is_request=True, for_search=True)):
                self._checks[server]()
        except Exception as error:
            structlog.get_logger().warning("not ready", server=server, error=str(error))
            return False
        return True


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """The process answers."""
    return {"status": "ok"}


@router.get("/readyz")
async def readyz(
    request: Request,
    without: Annotated[
        list[Literal["broker", "store"]] | None, Query(description="Do not ask this server")
    ] = None,
) -> dict[str, str]:
    """The database, the object store and the broker answer, and the disk has room."""
    if failing := await request.app.state.readiness.failing([SPARABLE[one] for one in without or ()]):
        raise UnavailableError("not_ready", f"Failing: {', '.join(failing)}. The log has the cause.")
    return {"status": "ready"}


@metrics_router.get("/metrics", response_class=PlainTextResponse)
@needs(roles.READ_METRICS)
def metrics(context: ContextDep, request: Request) -> Response:
    """For Prometheus. They name the sites, so they need a key that may read those."""
    state = request.app.state
    collectors = (state.metrics, InstallationMetrics(context, from_thread.run(state.readiness.failing)))
    return Response(b"".join(map(generate_latest, collectors)), media_type=CONTENT_TYPE_PLAIN_0_0_4)
