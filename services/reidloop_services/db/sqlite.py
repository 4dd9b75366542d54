"""Connections to SQLite, and the turn that its writers take."""

import fcntl
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.orm import Session

from reidloop_services.budgets import OverdueError, current_budget, holding, waiting_for
from reidloop_services.db.base import TURN
from reidloop_services.room import require_room

POLL_SECONDS = 0.002
LOGGED_BYTES_PER_ITEM = 10 * 4096  # a page of each table and index that it is in


def open_sqlite(url: URL, **pool: Any) -> Engine:
    engine = create_engine(url, **pool)
    event.listen(engine, "connect", _configure)
    event.listen(engine, "begin", _begin)
    return engine


def require_room_to_delete(session: Session, items: int) -> None:
    """SQLite first writes each page that it wipes to its log."""
    url = session.get_bind().engine.url
    if url.get_backend_name() == "sqlite":
        path = Path(url.database or "")
        require_room(path.parent, min(items * LOGGED_BYTES_PER_ITEM, path.stat().st_size))


class Turn:
    """Held by whoever writes or checkpoints, in any process.

    SQLite before 3.51.3 can corrupt a file if one connection commits while another begins a checkpoint
    (https://sqlite.org/wal.html#walresetbug). Its own lock does not prevent that: it is released before
    the checkpoint that may follow a commit.
    """

    def __init__(self, database: Path) -> None:
        self._path = database.with_name(f"{database.name}.lock")
        self._in_process = threading.Semaphore()

    @contextmanager
    def taken(self) -> Iterator[None]:
        began = monotonic()
        with holding(self._in_process, TURN), self._path.open("a") as file:
            _keep_trying(lambda: fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB), began)
            yield


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # we issue BEGIN ourselves
    _limit_waits(connection.execute)
    _keep_trying(lambda: _use_log(connection), monotonic())
    # FULL is the usual default, but a build may choose one that loses commits in a power cut.
    for pragma in ("synchronous=FULL", "secure_delete=ON", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _use_log(connection: sqlite3.Connection) -> None:
    """Where two processes switch a new file at once, SQLite refuses one without waiting for the timeout."""
    try:
        connection.execute("PRAGMA journal_mode=WAL")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise BlockingIOError from error
        raise


def _begin(connection: Connection) -> None:
    if connection.get_execution_options().get("writes"):
        _limit_waits(connection.connection.cursor().execute)
        with waiting_for(TURN):  # another program may be writing
            connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        connection.exec_driver_sql("BEGIN")


def _limit_waits(execute: Callable[[str], object]) -> None:
    execute(f"PRAGMA busy_timeout={current_budget().wait_seconds * 1000:.0f}")


def _keep_trying(take: Callable[[], None], began: float) -> None:
    with waiting_for(TURN) as budget:
        while True:
            try:
                return take()
            except BlockingIOError:
                if monotonic() - began > budget.wait_seconds:
                    raise OverdueError(TURN, budget.wait_seconds) from None
                sleep(POLL_SECONDS)
