"""`Idempotency-Key`: an upload that is sent again starts no second job."""

import hashlib
import json
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.domains.schemas import UpdateOptions
from reidloop_services.domains.tables import UploadRequest
from reidloop_services.errors import ConflictError, InvalidError, NotFoundError
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.service import get_job
from reidloop_services.jobs.tables import Job


class IdempotencyKey(NamedTuple):
    key_id: int | None  # the caller's; each has keys of its own
    text: str


class Submission:
    """One request. It digests its body as that is read."""

    def __init__(
        self, key: IdempotencyKey | None, name: str, options: UpdateOptions, body: Iterator[bytes]
    ) -> None:
        self._key = key and _digest(key)
        self._options = _digest([name, options.model_dump(exclude_defaults=True)])
        self._content = hashlib.sha256()
        self.body = self._digesting(body) if key else body

    def _digesting(self, body: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in body:
            self._content.update(chunk)
            yield chunk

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

    def _earlier(self, session: Session) -> UploadRequest | None:
        found = session.get(UploadRequest, self._key) if self._key else None
        if found and found.options_digest != self._options:
            raise _reused("another name or other options")
        return found

    def _repeated(self, context: Context) -> JobView | None:
        with context.db.read() as session:
            earlier = self._earlier(session)
        if earlier is None:
            return None
        for _ in self.body:  # for its digest alone
            pass
        if earlier.content_digest != self._content.hexdigest():
            raise _reused("another archive")
        return get_job(context, earlier.job_id)

    def require_first(self, session: Session) -> None:
        """In the transaction that makes the job, once the body has been read."""
        if self._earlier(session):
            raise ConflictError("idempotency_key_in_use", "Another request had this key. Send it again.")

    def record(self, session: Session, job: Job) -> None:
        if self._key:
            digests = {"options_digest": self._options, "content_digest": self._content.hexdigest()}
            session.add(
                UploadRequest(key_digest=self._key, job_id=job.id, domain_id=job.domain_id, **digests)
            )


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _reused(difference: str) -> InvalidError:
    return InvalidError(
        "idempotency_key_reused", f"This Idempotency-Key came before with {difference}. Choose a new key."
    )
