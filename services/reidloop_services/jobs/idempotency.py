"""`Idempotency-Key`: a request that is sent again takes effect once. Only digests are kept."""

import hashlib
import json
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, ForeignKey, delete, func, select, update
from sqlalchemy.orm import Mapped, Session, mapped_column

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import Base, BigInt, now
from reidloop_services.core.errors import ConflictError, InvalidError, NotFoundError
from reidloop_services.core.personal_data import Erasing, Held, Kind, PersonalData
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage.store import upload_too_large
from reidloop_services.jobs.service import JobView, get_job

LIFETIME = timedelta(hours=24)  # of a gallery's keys

MAX_KEY_LENGTH = 255

DIGESTS = Kind(
    "request_digests",
    "Digests of enrolments and imports that had an idempotency key, to recognise a repeat",
    "A day has passed, or one of the request's items is removed",
)


class KeyedRequest(Base):
    """A request that came with an idempotency key.

    A site's lasts as long as the site. A gallery's lasts a day, and outlives its items and its gallery.
    """

    __tablename__ = "keyed_requests"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[BigInt] = mapped_column(primary_key=True)
    key_digest: Mapped[str] = mapped_column(unique=True)
    domain_id: Mapped[str | None] = mapped_column(ForeignKey("domains.id", ondelete="CASCADE"), index=True)
    gallery_id: Mapped[str | None]
    options_digest: Mapped[str | None]
    body_digest: Mapped[str | None]  # None once anything that it brought is removed
    version: Mapped[int | None]
    item_ids: Mapped[list[int] | None]
    job_id: Mapped[str | None] = mapped_column(index=True)
    created_at: Mapped[datetime] = mapped_column(default=now, index=True)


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


def caller_key(key_id: int | None, text: str | None) -> str | None:
    """The digest of a key that came with a site's upload. Each caller has keys of its own."""
    return _digest([key_id, text]) if text else None


def gallery_key(name: str, text: str | None) -> str | None:
    """By the gallery's name, so that a replay cannot fill a gallery that was deleted and made again."""
    if text is None:
        return None
    if not (0 < len(text) <= MAX_KEY_LENGTH and text.isascii() and text.isprintable()):
        detail = f"An Idempotency-Key has 1 to {MAX_KEY_LENGTH} printable ASCII characters. Send a UUID."
        raise InvalidError("invalid_idempotency_key", detail)
    return hashlib.sha256(f"{name}/{text}".encode()).hexdigest()


class Submission:
    """Without a key it does nothing. It digests the `preamble`, and then the body as that is read."""

    def __init__(
        self, key: str | None, body: Iterator[bytes] | None = None, preamble: str = "", options: object = None
    ) -> None:
        self._key, self._options = key, _digest(options) if options else None
        self._content = hashlib.sha256(preamble.encode())
        self.body = self._digesting(body or iter(()))

    def _digesting(self, body: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in body:
            if self._key:
                self._content.update(chunk)
            yield chunk

    def earlier(self, session: Session) -> KeyedRequest | None:
        same = select(KeyedRequest).where(KeyedRequest.key_digest == self._key, ~has_expired())
        found = session.scalar(same) if self._key else None
        if found and found.options_digest != self._options:
            raise _reused("another name or other options")
        return found

    def require_same_body(self, earlier: KeyedRequest) -> None:
        if earlier.body_digest is None:
            done = f"started the job {earlier.job_id}" if earlier.job_id else "was enrolled"
            raise ConflictError(
                "idempotency_key_spent",
                f"The request with this Idempotency-Key {done}, and some of what it brought has since been "
                "erased or has expired. Nothing was enrolled again. For a new request, use a new key.",
            )
        if earlier.body_digest != self._content.hexdigest():
            raise _reused("other content")

    def require_first(self, session: Session) -> None:
        """In the transaction that makes the job, once the body has been read."""
        if self.earlier(session):
            raise ConflictError("idempotency_key_in_use", "Another request had this key. Send it again.")

    def record(self, session: Session, **outcome: object) -> KeyedRequest | None:
        """In the transaction that carries it out, and that found no earlier request."""
        if self._key is None:
            return None
        session.execute(delete(KeyedRequest).where(KeyedRequest.key_digest == self._key))  # expired
        digests = {"options_digest": self._options, "body_digest": self._content.hexdigest()}
        session.add(request := KeyedRequest(key_digest=self._key, **digests, **outcome))
        session.flush()
        return request

    def once(self, context: Context, start: Callable[[], JobView]) -> JobView:
        """A repeat may overlap the first request, and fail only because that one got through."""
        if repeated := self._repeated(context):
            return repeated
        try:
            return start()
        except (ConflictError, NotFoundError):
            if repeated := self._repeated(context):
                return repeated
            raise

    def _repeated(self, context: Context) -> JobView | None:
        with context.db.read() as session:
            earlier = self.earlier(session)
        if earlier is None:
            return None
        room = context.settings.max_upload_bytes
        for chunk in self.body:  # for its digest alone: it may show people who have been erased
            if (room := room - len(chunk)) < 0:
                raise upload_too_large(context.settings.max_upload_bytes)
        self.require_same_body(earlier)
        return get_job(context, earlier.job_id or "")


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _reused(difference: str) -> InvalidError:
    return InvalidError(
        "idempotency_key_reused", f"This Idempotency-Key came before with {difference}. Choose a new key."
    )


class KeyedRequests(PersonalData):
    backed_up = (KeyedRequest,)
    kinds = (DIGESTS,)
    expiries = (expire_keyed_requests,)
    erased_from = ("gallery",)

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        owner = KeyedRequest.gallery_id
        requests = select(owner, func.max(KeyedRequest.created_at), func.count()).group_by(owner)
        for gallery_id, newest, count in session.execute(
            requests.where(KeyedRequest.body_digest.is_not(None), owner.is_not(None))
        ):
            yield Held(DIGESTS, gallery_id, None, newest + LIFETIME, count)

    def delete(self, session: Session, erasing: Erasing) -> None:
        forget_bodies(session, KeyedRequest.gallery_id == erasing.place.id)
