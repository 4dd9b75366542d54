"""SQLite's connections, the turn that its writers take, and wiping what it leaves of deleted rows."""

import fcntl
import os
import sqlite3
import struct
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.orm import Session

from reidloop_services.core.db.base import TURN
from reidloop_services.core.disk_space import require_room
from reidloop_services.core.timeouts import OverdueError, current_budget, holding, waiting_for

POLL_SECONDS = 0.002
LOGGED_BYTES_PER_ITEM = 10 * 4096  # a page of each table and index that it is in

PAGES_PER_READ = 1024
# Any other page begins with a page number, whose first byte is 0 or 1 in a file of fewer pages than this.
MOST_PAGES = 2**25
HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}  # by the first byte of a b-tree page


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


# Overwriting the copies that SQLite leaves when it moves rows, and that `secure_delete` never sees. They lie
# in the unallocated middle of b-tree pages, between the cell pointers and the cells
# (https://sqlite.org/fileformat.html#b_tree_pages). SQLite never reads that part.


class PagedFile:
    def __init__(self, path: Path, page_bytes: int) -> None:
        self._file, self._page_bytes = _kept_open(path, path.stat().st_ino), page_bytes
        self._zeros = bytes(page_bytes)

    def stale_pages(self) -> Iterator[int]:
        """Their offsets. It takes no lock. The first page holds only the schema."""
        offset, size = self._page_bytes, self._page_bytes
        while chunk := os.pread(self._file, PAGES_PER_READ * size, offset):
            for start in range(0, len(chunk) - size + 1, size):
                if self._stale_part(chunk[start : start + size]):
                    yield offset + start
            offset += PAGES_PER_READ * size

    def wipe(self, offsets: Iterable[int]) -> None:
        """Only under the write lock, with the log empty, so that the file is whole and cannot change."""
        for offset in offsets:
            if part := self._stale_part(os.pread(self._file, self._page_bytes, offset)):
                os.pwrite(self._file, bytes(len(part)), offset + part.start)
        os.fsync(self._file)

    def _stale_part(self, page: bytes) -> range | None:
        if len(page) < self._page_bytes or page[0] not in HEADER_BYTES:
            return None
        cells, content = struct.unpack_from(">HH", page, 3)
        start, stop = HEADER_BYTES[page[0]] + 2 * cells, content or 2**16
        is_clean = stop > len(page) or self._zeros.startswith(page[start:stop])
        return None if is_clean else range(start, stop)


@cache
def _kept_open(path: Path, _inode: int) -> int:
    """Closing any descriptor of a file drops all of the process's locks on it, and SQLite's among them."""
    return os.open(path, os.O_RDWR)
