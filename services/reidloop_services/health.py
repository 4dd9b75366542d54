"""Whether the servers behind the service answer."""

from collections.abc import Callable

import structlog

from reidloop_services.context import Context
from reidloop_services.db.migrations import require_current_schema


def failing_servers(context: Context, ping_broker: Callable[[], None]) -> list[str]:
    checks = {
        "database": lambda: require_current_schema(context.db),
        "object store": context.store.ping,
        "broker": ping_broker,
    }
    failing = []
    for server, check in checks.items():
        try:
            check()
        except Exception as error:
            structlog.get_logger().warning("not ready", server=server, error=str(error))
            failing.append(server)
    return failing
