"""Transactions that behave alike on SQLite and PostgreSQL: readers see a snapshot, writers take turns."""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path
from time import monotonic, sleep
from typing import Any
from weakref import WeakValueDictionary

from sqlalchemy import URL, Connection, Executable, Insert, Row, event, func, make_url, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from reidloop_services.core.db.base import TURN, Json, as_utc, now
from reidloop_services.core.db.postgresql import WRITE_LOCK, open_postgresql, take_turn
from reidloop_services.core.db.sqlite import MOST_PAGES, PagedFile, Turn, open_sqlite
from reidloop_services.core.disk_space import require_room
from reidloop_services.core.settings import Settings
from reidloop_services.core.timeouts import Budget, current_budget, holding, within

PAGES_PER_TURN = 1024
WAIT_SECONDS, SHORT_WAIT_SECONDS = 60, 2  # for a reader to let go of SQLite's log
SEARCH_CONNECTIONS, OTHER_CONNECTIONS, WRITING_CONNECTIONS, GALLERY_CONNECTIONS = 5, 8, 2, 4


class Database:
    """Search, writers and all others each have connections of their own, so none can take another's last."""

    def __init__(self, settings: Settings) -> None:
        if settings.database_url:
            url = make_url(settings.database_url.get_secret_value())
        else:
            url = URL.create("sqlite", database=str(settings.make_home() / "reidloop.db"))
        self.is_sqlite = url.get_backend_name() == "sqlite"
        # The shares below bound the pool. Unlike its own wait, theirs follow the caller's budget.
        options: Json = {"max_overflow": -1, "hide_parameters": True}
        if self.is_sqlite:
            self.engine = self._reader = self._lone = open_sqlite(url, **options)
            self._path = Path(url.database or "")
            self._turn = Turn(self._path)
        else:
            self.engine = open_postgresql(url, **options)
            self._reader = self.engine.execution_options(isolation_level="REPEATABLE READ")
            self._lone = lone = open_postgresql(url, for_lone_statements=True, **options)
            event.listen(self.engine, "engine_disposed", lambda _: lone.dispose())
        self._writer = self.engine.execution_options(writes=True)
        self._search_share = threading.Semaphore(SEARCH_CONNECTIONS)
        self._other_share = threading.Semaphore(OTHER_CONNECTIONS)
        self._writing_share = threading.Semaphore(WRITING_CONNECTIONS)
        self._gallery_share = threading.Semaphore(GALLERY_CONNECTIONS)
        self._queues: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._queues_lock = threading.Lock()

    @contextmanager
    def read(self) -> Iterator[Session]:
        with self._connection(), Session(self._reader) as session:
            yield session

    @contextmanager
    def write(self, *, gallery: str | None = None) -> Iterator[Session]:
        """Every other writer waits, so the block must be short and must not touch the store.

        A block that names a gallery may change only that gallery's rows. On PostgreSQL it then runs beside
        those that name other galleries.
        """
        began = monotonic()
        place = self._writing() if gallery is None or self.is_sqlite else self._writing_to(gallery)
        with place, Session(self._writer, expire_on_commit=False) as session, session.begin():
            if not self.is_sqlite:
                take_turn(session, monotonic() - began, gallery)
            yield session

    @contextmanager
    def restructure(self) -> Iterator[Connection]:
        """A writer's turn in which tables may be rebuilt.

        SQLite alters a table by dropping it, which would delete the rows that refer to it. So its foreign
        keys are off here, and are checked before the commit.
        """
        with within(Budget(statement_seconds=None)), self._writing(), self._writer.connect() as connection:
            if self.is_sqlite:
                connection.detach()  # it never goes back to the pool
                connection.connection.cursor().execute("PRAGMA foreign_keys=OFF")
            with connection.begin():
                if not self.is_sqlite:
                    connection.execute(select(func.pg_advisory_xact_lock(WRITE_LOCK)))
                yield connection
                if self.is_sqlite and (
                    lost := connection.exec_driver_sql("PRAGMA foreign_key_check").first()
                ):
                    raise sqlite3.IntegrityError(f"a row of {lost[0]} refers to no row of {lost[2]}")

    @contextmanager
    def append(self) -> Iterator[Session]:
        """For rows that no rule depends on. On PostgreSQL it takes no turn, and waits for no writer."""
        place = self._writing() if self.is_sqlite else self._connection()
        with place, Session(self._writer) as session, session.begin():
            yield session

    def ask(self, statement: Executable, **values: object) -> Sequence[Row[Any]]:
        """One quick statement, with no session around it. Build it once, with parameters for the values.

        It is sent again if its connection turns out to be dead, as after a restart of the server.
        """
        with self._connection():
            try:
                return self._alone(statement, values)
            except DBAPIError as error:
                if not error.connection_invalidated:
                    raise
                return self._alone(statement, values)

    def append_row(self, statement: Insert, **values: object) -> None:
        """As `append`, but sooner. A search whose connection dies in the commit may leave the row twice."""
        if self.is_sqlite:
            with self._writing(), self._writer.begin() as connection:
                connection.execute(statement, values)
        elif current_budget().for_search:
            self.ask(statement, **values)
        else:  # A lone statement has only a ping's time, and other requests may wait longer for a commit.
            with self._connection(), self._writer.begin() as connection:
                connection.execute(statement, values)

    def _alone(self, statement: Executable, values: Json) -> Sequence[Row[Any]]:
        with self._lone.connect() as connection:
            result = connection.execute(statement, values)
            return result.all() if result.returns_rows else ()

    def _connection(self) -> AbstractContextManager[None]:
        share = self._search_share if current_budget().for_search else self._other_share
        return holding(share, "a connection to the database")

    def _writing(self) -> AbstractContextManager[None]:
        return self._turn.taken() if self.is_sqlite else holding(self._writing_share, TURN)

    @contextmanager
    def _writing_to(self, gallery: str) -> Iterator[None]:
        """A gallery's writers queue before they take a connection, so a busy one holds only one."""
        with self._queues_lock:
            queue = self._queues.setdefault(gallery, threading.Semaphore())
        with holding(queue, TURN), holding(self._gallery_share, TURN):
            yield

    def clock(self, session: Session) -> datetime:
        """One clock for all hosts, so that a skewed worker cannot lose or keep a lease."""
        return now() if self.is_sqlite else as_utc(session.scalars(select(func.clock_timestamp())).one())

    def forget_deleted_rows(self, seconds: float = WAIT_SECONDS) -> None:
        """`secure_delete` wipes SQLite's pages, but old copies stay in its log until that is emptied."""
        if self.is_sqlite:
            self._empty_log(seconds)

    def scrub(self) -> bool:
        """Leave no copy of a deleted row in SQLite's files. False while a long reader prevents that.

        It reads the file once, with no lock, and writes only to the pages that hold stale bytes.
        """
        if not self.is_sqlite:
            return True
        if not self._empty_log(SHORT_WAIT_SECONDS):
            return False
        with self._outside_a_transaction() as cursor:
            names = ("page_size", "page_count", "auto_vacuum")
            size, pages, has_maps = (cursor.execute(f"PRAGMA {name}").fetchone()[0] for name in names)
            if has_maps or pages >= MOST_PAGES:  # b-tree pages cannot be told from the rest
                require_room(self._path.parent, 2 * size * pages)
                with self._turn.taken():
                    cursor.execute("VACUUM")
                return self._empty_log(SHORT_WAIT_SECONDS)
        file = PagedFile(self._path, size)
        stale = file.stale_pages()
        while batch := [*islice(stale, PAGES_PER_TURN)]:
            if not self._empty_log(SHORT_WAIT_SECONDS, then=partial(self._wipe, file, batch)):
                return False
        return True

    def _wipe(self, file: PagedFile, pages: list[int], cursor: Any) -> bool:
        cursor.execute("BEGIN IMMEDIATE")
        is_whole = not Path(f"{self._path}-wal").stat().st_size  # another program may just have written
        if is_whole:
            file.wipe(pages)
        # A commit makes every connection drop its cache, from which it could write the old bytes back.
        cursor.execute(f"PRAGMA user_version={cursor.execute('PRAGMA user_version').fetchone()[0]}")
        cursor.execute("COMMIT")
        return is_whole

    def _empty_log(self, seconds: float, then: Callable[[Any], bool] = lambda _: True) -> bool:
        """In short tries, since a checkpoint that waits for a reader keeps every writer waiting too."""
        deadline = monotonic() + seconds
        with self._outside_a_transaction() as cursor:
            cursor.execute("PRAGMA busy_timeout=250")
            while True:
                with self._turn.taken():
                    busy = cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
                    done = not busy and then(cursor)
                if done or monotonic() > deadline:
                    return done
                sleep(0.25)

    @contextmanager
    def _outside_a_transaction(self) -> Iterator[Any]:
        with self.engine.connect() as connection, closing(connection.connection.cursor()) as cursor:
            connection.detach()
            yield cursor
