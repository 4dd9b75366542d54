"""How a job learns that every API process has brought its indexes up to date."""

from collections.abc import Callable
from datetime import timedelta
from time import monotonic, sleep

from sqlalchemy import delete, select, update

from reidloop_services.context import Context
from reidloop_services.db.base import new_id
from reidloop_services.galleries.tables import ApiProcess

HEARTBEAT_SECONDS = 5
POLL_SECONDS = 0.05
PATIENCE = timedelta(seconds=20)  # a process that has been silent for longer is not waited for
FORGOTTEN_AFTER = timedelta(minutes=5)


def call_roll(context: Context) -> bool:
    """Wait until each has looked at the database anew. False if one has stopped answering."""
    with context.db.write() as session:
        long_ago = context.db.clock(session) - FORGOTTEN_AFTER
        session.execute(delete(ApiProcess).where(ApiProcess.seen_at < long_ago))
        asking = update(ApiProcess).values(asked=ApiProcess.asked + 1)
        asked = dict(session.execute(asking.returning(ApiProcess.id, ApiProcess.asked)).all())
    while True:
        with context.db.read() as session:
            processes = session.scalars(select(ApiProcess).where(ApiProcess.id.in_(asked)))
            silent = [one for one in processes if one.answered < asked[one.id]]
            if all(one.seen_at < context.db.clock(session) - PATIENCE for one in silent):
                return not silent
        sleep(POLL_SECONDS)


class Attendance:
    """One process's side."""

    def __init__(self, context: Context) -> None:
        self._db, self._id, self._seen_at = context.db, new_id(), monotonic()
        self._own = ApiProcess.id == self._id

    def answer_after(self, refresh: Callable[[], None]) -> None:
        """`refresh` runs even when the database is down."""
        try:
            asked, answered = self._check_in()
        finally:
            refresh()
        if asked != answered or monotonic() - self._seen_at > HEARTBEAT_SECONDS:
            with self._db.append() as session:
                answer = update(ApiProcess).where(self._own)
                session.execute(answer.values(answered=asked, seen_at=self._db.clock(session)))
            self._seen_at = monotonic()

    def leave(self) -> None:
        with self._db.append() as session:
            session.execute(delete(ApiProcess).where(self._own))

    def _check_in(self) -> tuple[int, int]:
        with self._db.read() as session:
            if process := session.get(ApiProcess, self._id):
                return process.asked, process.answered
        with self._db.write() as session:
            session.add(ApiProcess(id=self._id, seen_at=self._db.clock(session)))
        return 0, 0
