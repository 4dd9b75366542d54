"""Transactions that behave alike on SQLite and PostgreSQL: readers see a snapshot, writers take turns."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from time import monotonic, sleep
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event, func, make_url, select
from sqlalchemy.orm import Session

from reidloop_services.db import schema  # noqa: F401
from reidloop_services.db.base import as_utc, now
from reidloop_services.settings import Settings

WRITE_LOCK = 0x7265_6964
WAIT_SECONDS = 60
EMPTY_LOG = "PRAGMA wal_checkpoint(TRUNCATE)"


class Database:
    def __init__(self, settings: Settings) -> None:
        if settings.database_url:
            url = make_url(settings.database_url.get_secret_value())
        else:
            url = URL.create("sqlite", database=str(settings.make_home() / "reidloop.db"))
        self.is_sqlite = url.get_backend_name() == "sqlite"
        if self.is_sqlite:
            self.engine = create_engine(url, connect_args={"timeout": WAIT_SECONDS}, hide_parameters=True)
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
            self._reader = self.engine
        else:
            url = url.set(drivername="postgresql+psycopg")
            self.engine = create_engine(
                url, connect_args={"connect_timeout": 5}, pool_pre_ping=True, hide_parameters=True
            )
            self._reader = self.engine.execution_options(isolation_level="REPEATABLE READ")
        self._writer = self.engine.execution_options(writes=True)

    @contextmanager
    def read(self) -> Iterator[Session]:
        with Session(self._reader) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """Every other writer waits, so the block must be short and must not touch the store."""
        with Session(self._writer, expire_on_commit=False) as session, session.begin():
            if not self.is_sqlite:
                # The timeout frees the lock of a frozen process.
                timeout = func.set_config("idle_in_transaction_session_timeout", f"{WAIT_SECONDS}s", True)
                session.execute(select(timeout, func.pg_advisory_xact_lock(WRITE_LOCK)))
            yield session

    @contextmanager
    def append(self) -> Iterator[Session]:
        """For rows that no rule depends on. On PostgreSQL it takes no turn, and waits for no writer."""
        with Session(self._writer) as session, session.begin():
            yield session

    def clock(self, session: Session) -> datetime:
        """One clock for all hosts, so that a skewed worker cannot lose or keep a lease."""
        return now() if self.is_sqlite else as_utc(session.scalars(select(func.clock_timestamp())).one())

    def forget_deleted_rows(self) -> None:
        """`secure_delete` wipes SQLite's pages, but old copies stay in its log until that is emptied."""
        if self.is_sqlite:
            self._outside_a_transaction(EMPTY_LOG)

    def rewrite_file(self) -> None:
        """When SQLite moves a row between pages it can leave a copy, which `secure_delete` never sees."""
        if self.is_sqlite:
            self._outside_a_transaction("VACUUM")
            deadline = monotonic() + WAIT_SECONDS
            while self._outside_a_transaction(EMPTY_LOG)[0]:  # busy: another process may be emptying it too
                if monotonic() > deadline:
                    raise TimeoutError("a reader keeps SQLite's log from being emptied")
                sleep(0.1)

    def _outside_a_transaction(self, statement: str) -> Any:
        with self.engine.connect() as connection, closing(connection.connection.cursor()) as cursor:
            cursor.execute(statement)
            return cursor.fetchone()


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # we issue BEGIN ourselves
    for pragma in ("journal_mode=WAL", "secure_delete=ON", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    connection.exec_driver_sql(
        "BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN"
    )
