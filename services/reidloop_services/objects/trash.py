"""Deleting objects so that a crash cannot leave one behind: the debt is recorded with the rows' removal."""

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.objects.tables import Trash

BATCH = 1000


def discard(session: Session, *keys: str | None) -> None:
    """A key that ends with a slash stands for everything under it."""
    if rows := [{"key": key} for key in keys if key]:
        session.execute(insert(Trash), rows)


def empty_trash(context: Context) -> None:
    emptied = False
    while True:
        with context.db.read() as session:
            owed = session.scalars(select(Trash).order_by(Trash.id).limit(BATCH)).all()
        if not owed:
            break
        context.store.delete(entry.key for entry in owed if not entry.key.endswith("/"))
        for prefix in (entry.key for entry in owed if entry.key.endswith("/")):
            context.store.delete(found.key for found in context.store.list(prefix))
        with context.db.write() as session:
            session.execute(delete(Trash).where(Trash.id.in_([entry.id for entry in owed])))
        emptied = True
    if emptied:
        context.db.forget_deleted_rows()
