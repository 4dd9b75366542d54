"""The list of erasures. It knows a person by a digest, since an id may be a name."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from reidloop_services.context import Context
from reidloop_services.db.base import Json
from reidloop_services.jobs.scheduling import Step, create_job
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import Job
from reidloop_services.paging import Page, Paging
from reidloop_services.privacy.schemas import ErasureView
from reidloop_services.privacy.tables import Erasure


def person_digest(owner_id: str, person_id: str) -> str:
    # A manifest cannot hold spaces around an id, and a rewritten archive has a manifest.
    return hashlib.sha256(f"{owner_id}:{person_id.strip()}".encode()).hexdigest()


@dataclass(frozen=True)
class Erased:
    """People who were erased from one domain or gallery."""

    owner_id: str
    erasure_ids: Mapping[str, int]  # by digest

    def erasure_of(self, person_id: str) -> int | None:
        return self.erasure_ids.get(person_digest(self.owner_id, person_id)) if person_id else None


def erased_people(session: Session, owner_id: str, since_job: int = 0) -> Erased:
    own = select(Erasure.person_digest, Erasure.id).join(Job).where(Erasure.owner_id == owner_id)
    rows = session.execute(own.where(Job.number > since_job).order_by(Erasure.id))
    return Erased(owner_id, {digest: erasure_id for digest, erasure_id in rows if digest})


def record_erasure(
    session: Session,
    owner_id: str,
    request: Json,
    removed: Mapping[str, int],
    *,
    digest: str | None = None,
    item_ids: list[int] | None = None,
) -> Job:
    """Call `dispatch` after the commit."""
    job = create_job(session, "erasure", [Step("erase", "control")], request)
    session.add(
        Erasure(
            job_id=job.id, owner_id=owner_id, person_digest=digest, item_ids=item_ids, removed={**removed}
        )
    )
    return job


def last_erasure(session: Session, digest: str) -> Job | None:
    own = select(Job).join(Erasure).where(Erasure.person_digest == digest)
    return session.scalar(own.order_by(Erasure.id.desc()).limit(1))


def credit(session: Session, kind: str, counts: Mapping[int, int]) -> None:
    """Add to the tallies of these erasures. Whichever stage meets a person's images first removes them."""
    for erasure in session.scalars(select(Erasure).where(Erasure.id.in_(counts))):
        erasure.removed = erasure.removed | {kind: erasure.removed.get(kind, 0) + counts[erasure.id]}


def list_erasures(
    context: Context, paging: Paging, galleries: Collection[str] | None = None
) -> Page[ErasureView]:
    query = select(Erasure).options(selectinload(Erasure.job))
    if galleries is not None:
        query = query.join(Job).where(Job.of_galleries(galleries))
    with context.db.read() as session:
        erasures, cursor = paging.fetch(session, query, Erasure.id, newest_first=True)
        items = [
            ErasureView(
                owner_id=erasure.owner_id,
                person_digest=erasure.person_digest,
                item_ids=erasure.item_ids,
                job=JobView.of(erasure.job),
            )
            for erasure in erasures
        ]
    return Page(items=items, next=cursor)
