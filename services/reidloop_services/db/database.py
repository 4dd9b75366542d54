"""Transactions that behave alike on SQLite and PostgreSQL: readers see a snapshot, writers take turns."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from datetime import datetime
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from sqlalchemy import URL, Connection, func, make_url, select
from sqlalchemy.orm import Session

from reidloop_services.budgets import Budget, current_budget, holding, within
from reidloop_services.db.base import TURN, as_utc, now
from reidloop_services.db.postgresql import WRITE_LOCK, open_postgresql, take_turn
from reidloop_services.db.sqlite import Turn, open_sqlite
from reidloop_services.settings import Settings

WAIT_SECONDS = 60  # for a reader to let go of SQLite's log
SEARCH_CONNECTIONS, OTHER_CONNECTIONS, WRITING_CONNECTIONS = 5, 8, 2


class Database:
    """Search, writers and all others each have connections of their own, so none can take another's last."""

    def __init__(self, settings: Settings) -> None:
        if settings.database_url:
            url = make_url(settings.database_url.get_secret_value())
        else:
            url = URL.create("sqlite", database=str(settings.make_home() / "reidloop.db"))
        self.is_sqlite = url.get_backend_name() == "sqlite"
        # The shares below bound the pool. Unlike its own wait, theirs follow the caller's budget.
        options = {"max_overflow": -1, "hide_parameters": True}
        if self.is_sqlite:
            self.engine = self._reader = open_sqlite(url, **options)
            self._turn = Turn(Path(url.database or ""))
        else:
            self.engine = open_postgresql(url, **options)
            self._reader = self.engine.execution_options(isolation_level="REPEATABLE READ")
        self._writer = self.engine.execution_options(writes=True)
        self._search_share = threading.Semaphore(SEARCH_CONNECTIONS)
        self._other_share = threading.Semaphore(OTHER_CONNECTIONS)
        self._writing_share = threading.Semaphore(WRITING_CONNECTIONS)

    @contextmanager
    def read(self) -> Iterator[Session]:
        with self._connection(), Session(self._reader) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """Every other writer waits, so the block must be short and must not touch the store."""
        with self._writing(), Session(self._writer, expire_on_commit=False) as session, session.begin():
            if not self.is_sqlite:
                take_turn(session)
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

    def _connection(self) -> AbstractContextManager[None]:
        share = self._search_share if current_budget().for_search else self._other_share
        return holding(share, "a connection to the database")

    def _writing(self) -> AbstractContextManager[None]:
        return self._turn.taken() if self.is_sqlite else holding(self._writing_share, TURN)

    def clock(self, session: Session) -> datetime:
        """One clock for all hosts, so that a skewed worker cannot lose or keep a lease."""
        return now() if self.is_sqlite else as_utc(session.scalars(select(func.clock_timestamp())).one())

    def forget_deleted_rows(self) -> None:
        """`secure_delete` wipes SQLite's pages, but old copies stay in its log until that is emptied."""
        if self.is_sqlite:
            self._empty_log()

    def rewrite_file(self) -> None:
        """When SQLite moves a row between pages it can leave a copy, which `secure_delete` never sees."""
        if self.is_sqlite:
            with self._turn.taken(), self._outside_a_transaction() as cursor:
                cursor.execute("VACUUM")
            if not self._empty_log():
                raise TimeoutError("a reader keeps SQLite's log from being emptied")

    def _empty_log(self) -> bool:
        """In short tries, since a checkpoint that waits for a reader keeps every writer waiting too."""
        deadline = monotonic() + WAIT_SECONDS
        with self._outside_a_transaction() as cursor:
            cursor.execute("PRAGMA busy_timeout=250")
            while True:
                with self._turn.taken():
                    busy = cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
                if not busy or monotonic() > deadline:
                    return not busy
                sleep(0.25)

    @contextmanager
    def _outside_a_transaction(self) -> Iterator[Any]:
        with self.engine.connect() as connection, closing(connection.connection.cursor()) as cursor:
            connection.detach()
            yield cursor
