"""An id, a log line and a count for each request."""

import re
import time

import structlog
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reidloop_services.core.db.base import new_id

REQUEST_ID = "X-Request-ID"
USABLE_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
JOB_PATH = re.compile(r"/v1/jobs/([0-9a-f]{32})")
PROBES = ("/healthz", "/readyz", "/metrics")
SEARCH_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Observe:
    """Its metrics are this process's own. A route's label is its endpoint's name, never a user's text."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self.app = app
        self.requests = Counter("reidloop_requests", "Requests", ["route", "status"], registry=registry)
        self.searches = Histogram(
            "reidloop_search_seconds", "Time to answer a search", buckets=SEARCH_BUCKETS, registry=registry
        )
        ProcessCollector(registry=registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        offered = Headers(scope=scope).get(REQUEST_ID, "")
        request_id = offered if USABLE_ID.fullmatch(offered) else new_id()
        scope.setdefault("state", {})["request_id"] = request_id
        # It stays bound, since the server logs an unexpected fault after this call has ended.
        structlog.contextvars.bind_contextvars(request_id=request_id)
        began, status, location = time.monotonic(), 500, ""

        async def send_with_id(message: Message) -> None:
            nonlocal status, location
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers[REQUEST_ID] = request_id
                status, location = message["status"], headers.get("location", "")
            await send(message)

        try:
            await self.app(scope, receive, send_with_id)
        finally:
            self._record(scope, status, location, time.monotonic() - began)

    def _record(self, scope: Scope, status: int, location: str, seconds: float) -> None:
        path, route = scope["path"], getattr(scope.get("route"), "name", "none")
        if path.startswith("/ui/sign-in/"):  # the rest is a secret
            path = "/ui/sign-in/"
        self.requests.labels(route, status).inc()
        if status == 200 and scope["method"] == "POST" and path.endswith("/search"):
            self.searches.observe(seconds)
        log = structlog.get_logger().bind(method=scope["method"], path=path)  # a query may name a person
        if job := JOB_PATH.match(location) or JOB_PATH.match(path):
            log = log.bind(job_id=job[1])
        write = log.debug if path in PROBES and status == 200 else log.info
        write("request", status=status, seconds=round(seconds, 4))
