"""Asking all servers at once, with a deadline, and each only once at a time."""

import asyncio
from collections.abc import Callable, Collection

import structlog
from starlette.concurrency import run_in_threadpool

from reidloop_services.core.context import Context
from reidloop_services.core.health import readiness_checks
from reidloop_services.core.timeouts import Budget, within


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
