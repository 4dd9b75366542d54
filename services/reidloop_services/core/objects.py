"""Keeping the store's objects and the database's rows in step, through any crash."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import IO, cast

import structlog
from sqlalchemy import Connection, delete, insert, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import Base, BigInt, now
from reidloop_services.core.db.database import SHORT_WAIT_SECONDS, WAIT_SECONDS
from reidloop_services.core.errors import ServiceError, UnavailableError
from reidloop_services.core.personal_data import Held, Kind, PersonalData
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage import keys
from reidloop_services.core.storage.store import MissingObjectError, RefusedDeletionError, Store

BATCH = 1000
RETRY_PAUSE = timedelta(minutes=1)

MARKER, RESTORING = "installation", "restoring"

UNDELETED = Kind(
    "undeleted_objects",
    "They should be gone, but the store refuses, as for a legal hold. `reidloop doctor` gives its reason",
    "The store allows it; the sweeper keeps trying",
)


class Trash(Base):
    """An object, or a prefix of objects, whose rows are gone and which the store must still delete."""

    __tablename__ = "trash"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[BigInt] = mapped_column(primary_key=True)
    key: Mapped[str]
    refusal: Mapped[str | None]  # the store's reason, when it last refused to
    refused_at: Mapped[datetime | None]


class Installation(Base):
    """One row, whose id is also written to the store to show that the two belong together."""

    __tablename__ = "installation"

    id: Mapped[str] = mapped_column(primary_key=True)
    starter_note: Mapped[str | None]  # why version 0 is not there yet


# Deleting objects so that a crash cannot leave one behind: the debt is recorded with the rows' removal.


def discard(session: Session, *keys: str | None) -> None:
    """A key that ends with a slash stands for everything under it."""
    if rows := [{"key": key} for key in keys if key]:
        session.execute(insert(Trash), rows)


def empty_trash(context: Context, retry_after: timedelta = RETRY_PAUSE) -> None:
    """What the store refuses to delete stays in it, and holds up nothing else."""
    due = Trash.refused_at.is_(None) | (Trash.refused_at < now() - retry_after)
    emptied = False
    while True:
        with context.db.read() as session:
            owed = session.scalars(select(Trash).where(due).order_by(Trash.id).limit(BATCH)).all()
        if not owed:
            break
        delete_objects(context, (entry.key for entry in owed if not entry.key.endswith("/")))
        for prefix in (entry.key for entry in owed if entry.key.endswith("/")):
            delete_objects(context, (found.key for found in context.store.list(prefix)))
        with context.db.write() as session:
            session.execute(delete(Trash).where(Trash.id.in_([entry.id for entry in owed])))
        emptied = True
    if emptied:
        context.db.forget_deleted_rows(SHORT_WAIT_SECONDS)


def delete_objects(context: Context, keys: Iterable[str]) -> None:
    """At once. Those that the store refuses go to the trash, with its reason."""
    try:
        context.store.delete(keys)
    except RefusedDeletionError as refused:
        structlog.get_logger().warning("objects were not deleted", error=str(refused))
        rows = [{"key": key, "refusal": why, "refused_at": now()} for key, why in refused.reasons.items()]
        for start in range(0, len(rows), BATCH):
            batch = rows[start : start + BATCH]
            with context.db.write() as session:
                session.execute(delete(Trash).where(Trash.key.in_([row["key"] for row in batch])))
                session.execute(insert(Trash), batch)


def undeleted(session: Session) -> dict[str, str]:
    """The objects that the store refuses to delete, with its reasons."""
    refused = select(Trash.key, Trash.refusal).where(Trash.refusal.is_not(None))
    return {key: str(reason) for key, reason in session.execute(refused)}


# Giving a stored object its row before the sweeper can take it for an orphan. An attempt's own objects need
# none of this: the sweeper leaves those of a running job alone.


class StalledError(TimeoutError):
    """No ServiceError, since a stage that meets it must get another attempt."""


def require_recent(settings: Settings, stored_since: datetime) -> None:
    """In the transaction that records objects, none of which was in the store before that time."""
    seconds = (now() - stored_since).total_seconds()
    for_the_commit = min(WAIT_SECONDS, settings.orphan_seconds / 2)
    if seconds > settings.orphan_seconds - for_the_commit:
        raise StalledError(f"storing took {seconds:.0f} s, which is too near REIDLOOP_ORPHAN_SECONDS")


class _TimedReader(io.RawIOBase):
    """An upload may take hours, but its object appears only after the last read."""

    def __init__(self, content: IO[bytes]) -> None:
        self.content, self.read_at = content, now()

    def read(self, size: int = -1) -> bytes:
        chunk = self.content.read(size)
        self.read_at = now()
        return chunk


@contextmanager
def stored(context: Context, key: str, content: IO[bytes]) -> Iterator[Session]:
    """Gives the transaction that records the object. If that refuses it, the object goes at once."""
    reader = _TimedReader(content)
    context.store.put(key, cast(IO[bytes], reader))
    try:
        with context.db.write() as session:
            yield session
            require_recent(context.settings, reader.read_at)
    except (ServiceError, StalledError):  # after any other fault the row may exist; the sweeper decides
        context.store.delete([key])
        raise


# The objects that say whose a store is, and whether a restore into it is unfinished.


def installation_id(session: Session) -> str:
    return session.scalars(select(Installation.id)).one()


def rename_installation(connection: Connection, installation: str) -> None:
    connection.execute(delete(Installation))
    connection.execute(insert(Installation).values(id=installation))


def store_is_ours(context: Context) -> bool:
    """Against another database's store, every object would look like an orphan."""
    with context.db.read() as session:
        installation = installation_id(session).encode()
    try:
        return context.store.get(MARKER) == installation
    except MissingObjectError:
        context.store.put_bytes(MARKER, installation)
        return True


def unfinished_restore(store: Store) -> str | None:
    """The id of the installation that it was making. Its rows may still hold people who were erased."""
    with suppress(MissingObjectError):
        return store.get(RESTORING).decode()
    return None


def require_finished_restore(store: Store) -> None:
    if unfinished_restore(store):
        raise UnavailableError(
            "restore_unfinished",
            "A restore into this installation has not finished. Wait for it, or run it again.",
        )


class Objects(PersonalData):
    left_out = (Trash, Installation)  # a restore has another store, and must never take the old for its own
    kinds = (UNDELETED,)

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        return (Held(UNDELETED, keys.owner_of(key), key) for key in undeleted(session))
