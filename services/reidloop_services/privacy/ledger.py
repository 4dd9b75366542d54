"""The list of erasures."""

from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from reidloop_services.access.callers import READ_DIGESTS, Caller
from reidloop_services.context import Context
from reidloop_services.declaration import Erasing
from reidloop_services.erased.people import UNCUT_VIDEOS, person_digest, track_digest
from reidloop_services.erased.tables import Erasure
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import Job
from reidloop_services.paging import Page, Paging
from reidloop_services.privacy.job import ERASURE, AcceptedErasure
from reidloop_services.privacy.receipts import notes_on
from reidloop_services.privacy.schemas import ErasureView


def record_erasure(session: Session, erasing: Erasing, not_found: int = 0) -> Job:
    """An entry for each person and track, and one for all items. Call `dispatch` after the commit."""
    place, tracks = erasing.place, {*erasing.tracks, *([UNCUT_VIDEOS] if erasing.videos else [])}
    request = AcceptedErasure(**place.named, not_removed=notes_on(erasing))
    if request.domain:
        request.restarted_jobs = sorted(erasing.restarted)
    if not_found:
        request.not_found = not_found
    if erasing.left_items:
        request.left_item_ids = sorted(erasing.left_items)
        request.left_grouped_people = sorted({*erasing.left_items.values()})
    entries = [
        Erasure(person_digest=digest(place.id, one), is_found=one in erasing.found)
        for digest, names in ((person_digest, erasing.people), (track_digest, tracks))
        for one in sorted(names)
    ]
    if erasing.item_ids or not entries:
        entries.append(Erasure(item_ids=sorted(erasing.item_ids) or None, is_found=True))
    entries.sort(key=lambda entry: not entry.is_found)
    job = ERASURE.create(session, request)
    for entry in entries:
        entry.job_id, entry.owner_id = job.id, place.id
        entry.removed = dict(erasing.removed) if entry is entries[0] else {}
    session.add_all(entries)
    return job


def last_erasures(session: Session, digests: Iterable[str]) -> dict[str, Job]:
    """By digest."""
    own = select(Erasure.person_digest, Job).join(Job).where(Erasure.person_digest.in_([*digests]))
    return {str(digest): job for digest, job in session.execute(own.order_by(Erasure.id))}


def last_erasures_of_items(session: Session, gallery_id: str, item_ids: set[int]) -> dict[int, Job]:
    by_item = select(Erasure).where(Erasure.owner_id == gallery_id, Erasure.item_ids.is_not(None))
    erasures = session.scalars(by_item.order_by(Erasure.id)).all() if item_ids else []
    return {one: each.job for each in erasures for one in item_ids.intersection(each.item_ids or ())}


def list_erasures(context: Context, paging: Paging, caller: Caller) -> Page[ErasureView]:
    """List as many erasures, and as much of each, as the caller may see."""
    shows_digests = caller.may(READ_DIGESTS)
    query = select(Erasure).options(selectinload(Erasure.job))
    if caller.galleries is not None:
        query = query.join(Job).where(Job.of_galleries(caller.galleries))
    with context.db.read() as session:
        erasures, cursors = paging.fetch(session, query, Erasure.id, newest_first=True)
        items = [
            ErasureView(
                owner_id=erasure.owner_id,
                person_digest=erasure.person_digest if shows_digests else None,
                digest_withheld=bool(erasure.person_digest) and not shows_digests,
                item_ids=erasure.item_ids,
                job=JobView.of(erasure.job),
            )
            for erasure in erasures
        ]
    return Page(items=items, **cursors)
