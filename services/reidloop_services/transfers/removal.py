"""Deleting transfers with their parts."""

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.objects.trash import discard
from reidloop_services.transfers.tables import Transfer, TransferPart


def remove_transfers(session: Session, condition: ColumnElement[bool]) -> int:
    """Gives how many of them held a part. A part that is on its way deletes itself when it finds no row."""
    stored = select(TransferPart.transfer_id, TransferPart.key).join(Transfer)
    parts = session.execute(stored.where(condition, TransferPart.key.is_not(None))).all()
    discard(session, *(part.key for part in parts))
    session.execute(delete(Transfer).where(condition))
    return len({part.transfer_id for part in parts})


def expire_transfers(context: Context) -> None:
    with context.db.write() as session:
        remove_transfers(session, Transfer.expires_at < now())
