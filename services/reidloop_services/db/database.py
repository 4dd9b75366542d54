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
# Unless the URL says otherwise. By libpq's own defaults, a host that vanished is noticed after two hours.
POSTGRESQL_OPTIONS = (
    ("connect_timeout", "5"),
    ("keepalives_idle", "15"),
    ("keepalives_interval", "5"),
    ("tcp_user_timeout", "30000"),
)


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
            url = url.set(drivername="postgresql+psycopg", query={**dict(POSTGRESQL_OPTIONS), **url.query})
            # Under a stricter default of the server's, a writer's snapshot would date from before its turn.
            self.engine = create_engine(
                url, isolation_level="READ COMMITTED", pool_pre_ping=True, hide_parameters=True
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
    def restructure(self) -> Iterator[Connection]:
        """A writer's turn in which tables may be rebuilt.

        SQLite alters a table by dropping it, which would delete the rows that refer to it. So its foreign
        keys are off here, and are checked before the commit.
        """
        with self._writer.connect() as connection:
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
        with Session(self._writer) as session, session.begin():
            yield session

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
            with self._outside_a_transaction() as cursor:
                cursor.execute("VACUUM")
            if not self._empty_log():
                raise TimeoutError("a reader keeps SQLite's log from being emptied")

    def _empty_log(self) -> bool:
        """In short tries, since a checkpoint that waits for a reader keeps every writer waiting too."""
        deadline = monotonic() + WAIT_SECONDS
        with self._outside_a_transaction() as cursor:
            cursor.execute("PRAGMA busy_timeout=250")
            while (busy := cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]) and (
                monotonic() < deadline
            ):
                sleep(0.25)
        return not busy

    @contextmanager
    def _outside_a_transaction(self) -> Iterator[Any]:
        with self.engine.connect() as connection, closing(connection.connection.cursor()) as cursor:
            connection.detach()
            yield cursor


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # we issue BEGIN ourselves
    _use_log(connection)
    # FULL is the usual default, but a build may choose one that loses commits in a power cut.
    for pragma in ("synchronous=FULL", "secure_delete=ON", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _use_log(connection: sqlite3.Connection) -> None:
    """Where two processes switch a new file at once, SQLite refuses one without waiting for the timeout."""
    deadline = monotonic() + WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or monotonic() > deadline:
                raise
            sleep(0.05)


def _begin_sqlite(connection: Connection) -> None:
    connection.exec_driver_sql(
        "BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN"
    )
