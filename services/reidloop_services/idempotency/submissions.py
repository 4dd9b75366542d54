"""A request that may have come before."""

import hashlib
import json
from collections.abc import Callable, Iterator

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.errors import ConflictError, InvalidError, NotFoundError
from reidloop_services.idempotency.forgetting import has_expired
from reidloop_services.idempotency.tables import KeyedRequest
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.service import get_job
from reidloop_services.storage.streams import upload_too_large

MAX_KEY_LENGTH = 255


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
