"""Deleting objects so that a crash cannot leave one behind: the debt is recorded with the rows' removal."""

from collections.abc import Iterable
from datetime import timedelta

import structlog
from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.db.database import SHORT_WAIT_SECONDS
from reidloop_services.objects.tables import Trash
from reidloop_services.storage.store import RefusedDeletionError

BATCH = 1000
RETRY_PAUSE = timedelta(minutes=1)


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
