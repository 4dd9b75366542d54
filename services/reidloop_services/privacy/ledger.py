"""The list of erasures."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from reidloop_services.context import Context
from reidloop_services.declaration import Erasing
from reidloop_services.erased.tables import Erasure
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import Job
from reidloop_services.paging import Page, Paging
from reidloop_services.privacy.job import ERASURE, AcceptedErasure
from reidloop_services.privacy.receipts import BACKUPS, DIGEST
from reidloop_services.privacy.schemas import ErasureView


def record_erasure(session: Session, erasing: Erasing, digest: str | None = None) -> Job:
    """Call `dispatch` after the commit."""
    notes = [*erasing.notes, BACKUPS, *([DIGEST] if digest else [])]
    request = AcceptedErasure(**erasing.place.named, not_removed=notes)
    if not digest:
        request.removed = dict(erasing.removed)
    if request.domain:
        request.restarted_jobs = sorted(erasing.restarted)
    job, item_ids = ERASURE.create(session, request), sorted(erasing.item_ids) or None
    tally = dict(erasing.removed)
    session.add(
        Erasure(
            job_id=job.id, owner_id=erasing.place.id, person_digest=digest, item_ids=item_ids, removed=tally
        )
    )
    return job


def last_erasure(session: Session, digest: str) -> Job | None:
    own = select(Job).join(Erasure).where(Erasure.person_digest == digest)
    return session.scalar(own.order_by(Erasure.id.desc()).limit(1))


def last_erasure_of_items(session: Session, gallery_id: str, item_ids: set[int]) -> Job | None:
    by_item = select(Erasure).where(Erasure.owner_id == gallery_id, Erasure.item_ids.is_not(None))
    newest_first = session.scalars(by_item.order_by(Erasure.id.desc())).all()
    return next((one.job for one in newest_first if item_ids.intersection(one.item_ids or ())), None)


def list_erasures(
    context: Context, paging: Paging, galleries: Collection[str] | None = None
) -> Page[ErasureView]:
    query = select(Erasure).options(selectinload(Erasure.job))
    if galleries is not None:
        query = query.join(Job).where(Job.of_galleries(galleries))
    with context.db.read() as session:
        erasures, cursors = paging.fetch(session, query, Erasure.id, newest_first=True)
        items = [
            ErasureView(
                owner_id=erasure.owner_id,
                person_digest=erasure.person_digest,
                item_ids=erasure.item_ids,
                job=JobView.of(erasure.job),
            )
            for erasure in erasures
        ]
    return Page(items=items, **cursors)
