"""Connections to PostgreSQL, none of which waits for ever."""

import hashlib
import math
from dataclasses import replace
from time import monotonic
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from sqlalchemy import URL, BigInteger, Engine, Function, create_engine, event, func, literal, select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from reidloop_services.core.db.base import TURN
from reidloop_services.core.timeouts import OverdueError, waiting_for, within

WRITE_LOCK = 0x7265_6964
FROZEN_WRITER_SECONDS = 60  # then the server ends the transaction, which frees the lock
PING_SECONDS = 5
# Unless the URL says otherwise. By libpq's own defaults, a host that vanished is noticed after two hours.
OPTIONS = (
    ("connect_timeout", "5"),
    ("keepalives_idle", "15"),
    ("keepalives_interval", "5"),
    ("tcp_user_timeout", "30000"),
)
Result = TypeVar("Result")


def open_postgresql(url: URL, *, for_lone_statements: bool = False, **pool: Any) -> Engine:
    """A lone statement is its own transaction and its own ping, and so takes one round trip."""
    url = url.set(drivername="postgresql+psycopg", query={**dict(OPTIONS), **url.query})
    # Under a stricter default of the server's, a writer's snapshot would date from before its turn.
    level = "AUTOCOMMIT" if for_lone_statements else "READ COMMITTED"
    engine = create_engine(url, isolation_level=level, pool_pre_ping=not for_lone_statements, **pool)
    event.listen(engine, "do_connect", _connect)
    return engine


def take_turn(session: Session, waited: float, gallery: str | None = None) -> None:
    """Until the transaction ends. Nothing is set for the session, which a pooler would give to others."""
    with waiting_for(TURN) as budget:
        left = max(budget.wait_seconds - waited, budget.wait_seconds / 10)
        limits = {
            "idle_in_transaction_session_timeout": FROZEN_WRITER_SECONDS,
            "lock_timeout": left,
            "statement_timeout": budget.statement_seconds or 0,  # or it would keep the lock after we gave up
        }
        limited = [func.set_config(name, f"{seconds * 1000:.0f}", True) for name, seconds in limits.items()]
        try:
            with within(replace(budget, statement_seconds=left + PING_SECONDS)):
                session.execute(select(*limited, *_locks(gallery)))
        except OperationalError as error:
            if isinstance(error.orig, psycopg.errors.LockNotAvailable):
                raise OverdueError(TURN, budget.wait_seconds) from error
            raise


def _locks(gallery: str | None) -> list[Function[Any]]:
    """The gallery's own comes first, so that whoever waits for it keeps no other writer waiting."""
    if gallery is None:
        return [func.pg_advisory_xact_lock(WRITE_LOCK)]
    digest = hashlib.blake2b(gallery.encode(errors="replace"), digest_size=8).digest()
    own = literal(int.from_bytes(digest, signed=True), BigInteger)
    return [func.pg_advisory_xact_lock(own), func.pg_advisory_xact_lock_shared(WRITE_LOCK)]


class _Connection(psycopg.Connection):
    """A frozen server's kernel still answers keepalives, so only a clock on our side notices it."""

    def wait(self, gen: PQGen[Result], interval: float = 0.1, timeout: float | None = None) -> Result:
        with waiting_for("the database") as budget:
            is_ping = self.autocommit  # the pool's, before each use, or a lone statement
            seconds = min(budget.wait_seconds, PING_SECONDS) if is_ping else budget.statement_seconds
            began = monotonic()
            try:
                return super().wait(gen, interval, timeout or seconds)
            except psycopg.OperationalError as error:
                if seconds is None or monotonic() - began < seconds:
                    raise
                self.close()  # its reply may still come
                raise psycopg.OperationalError(f"the server was silent for {seconds:g} seconds") from error


def _connect(_dialect: object, _record: object, arguments: list[Any], options: dict[str, Any]) -> _Connection:
    with waiting_for("the database") as budget:
        seconds = min(int(options["connect_timeout"]) or math.inf, math.ceil(budget.wait_seconds))
        options = {**options, "connect_timeout": seconds}
        # PgBouncer may give each transaction another session, which has other prepared statements.
        return _Connection.connect(*arguments, **options, prepare_threshold=None)
