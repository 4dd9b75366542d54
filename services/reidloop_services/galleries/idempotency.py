"""Idempotency keys, with which a repeated enrolment or import happens once. Only digests are kept."""

import hashlib
from datetime import timedelta

from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.errors import ConflictError, InvalidError
from reidloop_services.galleries.tables import Gallery, KeyedRequest

LIFETIME = timedelta(hours=24)
MAX_KEY_LENGTH = 255


def earlier_request(session: Session, gallery: Gallery, key: str | None) -> KeyedRequest | None:
    if key is None:
        return None
    if not (0 < len(key) <= MAX_KEY_LENGTH and key.isascii() and key.isprintable()):
        detail = f"An Idempotency-Key has 1 to {MAX_KEY_LENGTH} printable ASCII characters. Send a UUID."
        raise InvalidError("invalid_idempotency_key", detail)
    same = KeyedRequest.key_digest == _digest(gallery, key)
    return session.scalar(select(KeyedRequest).where(same, KeyedRequest.created_at > now() - LIFETIME))


def require_same_body(earlier: KeyedRequest, body_digest: str) -> None:
    if earlier.body_digest is None:
        done = f"started the job {earlier.job_id}" if earlier.job_id else "was enrolled"
        raise ConflictError(
            "idempotency_key_spent",
            f"The request with this Idempotency-Key {done}, and some of what it brought has since been "
            "erased or has expired. Nothing was enrolled again. For a new request, use a new key.",
        )
    if earlier.body_digest != body_digest:
        raise InvalidError(
            "idempotency_key_reused",
            "This Idempotency-Key came with another request before. Use a new key for each new request.",
        )


def record_request(session: Session, gallery: Gallery, key: str, body_digest: str) -> KeyedRequest:
    """In the transaction that carries it out, and that found no earlier request."""
    request = KeyedRequest(key_digest=_digest(gallery, key), gallery_id=gallery.id, body_digest=body_digest)
    session.execute(delete(KeyedRequest).where(KeyedRequest.key_digest == request.key_digest))  # expired
    session.add(request)
    session.flush()
    return request


def forget_bodies(session: Session, chosen: ColumnElement[bool]) -> None:
    """A body's digest would confirm a guess of whom it showed. The key stays, to refuse a replay."""
    forgetting = update(KeyedRequest).where(chosen).values(body_digest=None, item_ids=None)
    session.execute(forgetting, execution_options={"synchronize_session": False})


def expire_keyed_requests(context: Context) -> None:
    with context.db.write() as session:
        session.execute(delete(KeyedRequest).where(KeyedRequest.created_at <= now() - LIFETIME))


def _digest(gallery: Gallery, key: str) -> str:
    # By name, so that a replay cannot fill a gallery that was deleted and made again.
    return hashlib.sha256(f"{gallery.name}/{key}".encode()).hexdigest()
