"""The list of erasures."""

from collections.abc import Collection, Mapping

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from reidloop_services.context import Context
from reidloop_services.db.base import Json
from reidloop_services.erased.tables import Erasure
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import Job
from reidloop_services.paging import Page, Paging
from reidloop_services.privacy.job import ERASURE, AcceptedErasure
from reidloop_services.privacy.schemas import ErasureView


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
    job = ERASURE.create(session, AcceptedErasure(**request))
    session.add(
        Erasure(
            job_id=job.id, owner_id=owner_id, person_digest=digest, item_ids=item_ids, removed={**removed}
        )
    )
    return job


def last_erasure(session: Session, digest: str) -> Job | None:
    own = select(Job).join(Erasure).where(Erasure.person_digest == digest)
    return session.scalar(own.order_by(Erasure.id.desc()).limit(1))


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
