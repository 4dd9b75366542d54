"""Letting go of keys, and of what came with them."""

from datetime import timedelta

from sqlalchemy import ColumnElement, delete, update
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.idempotency.tables import KeyedRequest

LIFETIME = timedelta(hours=24)  # of a gallery's keys


def has_expired() -> ColumnElement[bool]:
    return KeyedRequest.domain_id.is_(None) & (KeyedRequest.created_at <= now() - LIFETIME)


def expire_keyed_requests(context: Context) -> None:
    with context.db.write() as session:
        session.execute(delete(KeyedRequest).where(has_expired()))


def forget_bodies(session: Session, chosen: ColumnElement[bool]) -> None:
    """A body's digest would confirm a guess of whom it showed. The key stays, to refuse a replay."""
    forgetting = update(KeyedRequest).where(chosen).values(body_digest=None, item_ids=None)
    session.execute(forgetting, execution_options={"synchronize_session": False})


def free_key(session: Session, job_id: str) -> None:
    """So that the same request, sent again, does not pass for a repeat."""
    unspent = KeyedRequest.body_digest.is_not(None)
    session.execute(delete(KeyedRequest).where(KeyedRequest.job_id == job_id, unspent))
