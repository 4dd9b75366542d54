"""Whether the servers behind the service answer."""

import errno
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus

import psycopg
import structlog
import urllib3
from minio.error import MinioException, S3Error
from sqlalchemy import exc

from reidloop_services.core.context import Context
from reidloop_services.core.db.migrations import require_current_schema
from reidloop_services.core.errors import UnavailableError
from reidloop_services.core.objects import StalledError
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage.store import RefusedDeletionError
from reidloop_services.core.timeouts import OverdueError

OUTAGES: dict[type[Exception], str] = {
    exc.OperationalError: "database",
    exc.InterfaceError: "database",
    exc.InternalError: "database",  # it is a read-only standby, or has ended a transaction that stalled
    urllib3.exceptions.HTTPError: "object store",
    MinioException: "object store",  # it refuses our key, say
    RefusedDeletionError: "object store",
    StalledError: "object store",
}
SERVERS = ("database", "object store", "broker", "disk")
PROBE_BYTES = 2**20


@contextmanager
def outages_as_errors() -> Iterator[None]:
    """For requests alone. In a stage an outage must stay a crash, which gets another attempt."""
    try:
        yield
    except Exception as error:
        if (detail := _describe(error)) is None:
            raise
        structlog.get_logger().warning("unavailable", detail=detail, error=str(error))
        raise UnavailableError("unavailable", detail) from error


def _describe(error: Exception) -> str | None:
    cause = error.orig if isinstance(error, exc.DBAPIError) else error
    match cause:
        case OverdueError():
            return f"The request {cause}. Try again shortly."
        case OSError(errno=errno.ENOSPC | errno.EDQUOT) | sqlite3.Error(sqlite_errorcode=sqlite3.SQLITE_FULL):
            return "The server's disk is full. Free some space."
        case sqlite3.Error(sqlite_errorcode=code) if code & 0xFF == sqlite3.SQLITE_IOERR:
            return "The server's disk is full, or is failing. Free some space; the log has the cause."
        case psycopg.errors.DiskFull():
            return "The database's disk is full. Free some space."
        case S3Error() if cause.response.status == HTTPStatus.INSUFFICIENT_STORAGE:
            return "The object store's disk is full. Free some space."
    for server in (server for kind, server in OUTAGES.items() if isinstance(error, kind)):
        return f"The {server} does not answer, or refuses. Try again shortly; the log has the cause."
    return None


def readiness_checks(context: Context, ping_broker: Callable[[], None]) -> dict[str, Callable[[], None]]:
    checks = (
        lambda: require_current_schema(context.db),
        context.store.ping,
        ping_broker,
        lambda: _require_room(context.settings),
    )
    return dict(zip(SERVERS, checks, strict=True))


def _require_room(settings: Settings) -> None:
    """By writing, since a quota shows in no count of free space."""
    uses_home = not (settings.database_url and settings.broker_url and settings.s3_endpoint)
    for folder in (None, settings.home) if uses_home and settings.home.is_dir() else (None,):
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(PROBE_BYTES))
