"""Whether the servers behind the service answer."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog
import urllib3
from minio.error import MinioException
from sqlalchemy import exc

from reidloop_services.context import Context
from reidloop_services.db.migrations import require_current_schema
from reidloop_services.errors import UnavailableError
from reidloop_services.objects.recording import StalledError

OUTAGES: dict[type[Exception], str] = {
    exc.OperationalError: "database",
    exc.InterfaceError: "database",
    exc.InternalError: "database",  # it is a read-only standby, or has ended a transaction that stalled
    exc.TimeoutError: "database",
    urllib3.exceptions.HTTPError: "object store",
    MinioException: "object store",  # it is full, say, or refuses our key
    StalledError: "object store",
}
SERVERS = ("database", "object store", "broker")


@contextmanager
def outages_as_errors() -> Iterator[None]:
    """For requests alone. In a stage an outage must stay a crash, which gets another attempt."""
    try:
        yield
    except tuple(OUTAGES) as error:
        server = next(server for kind, server in OUTAGES.items() if isinstance(error, kind))
        structlog.get_logger().warning("server out of reach", server=server, error=str(error))
        detail = f"The {server} does not answer, or refuses. Try again shortly; the log has the cause."
        raise UnavailableError("unavailable", detail) from error
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UnavailableError("unavailable", "The server's disk is full. Free some space.") from error


def failing_servers(context: Context, ping_broker: Callable[[], None]) -> list[str]:
    checks: list[Callable[[], object]] = [
        lambda: require_current_schema(context.db),
        context.store.ping,
        ping_broker,
    ]
    failing = []
    for server, check in zip(SERVERS, checks, strict=True):
        try:
            check()
        except Exception as error:
            structlog.get_logger().warning("not ready", server=server, error=str(error))
            failing.append(server)
    return failing
