"""Previewing, accepting and listing erasures, of people or of a whole site or gallery.

The rows go at once; a job rewrites what is packed, and sees the objects gone.
"""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from reidloop_services.access.audit_log import Event, Subject
from reidloop_services.access.roles import READ_DIGESTS, Caller
from reidloop_services.core.context import Context
from reidloop_services.core.errors import NotFoundError
from reidloop_services.core.names import as_stored, require_ids
from reidloop_services.core.paging import Page, Paging
from reidloop_services.core.personal_data import Erasing
from reidloop_services.erased.people import UNCUT_VIDEOS, person_digest, track_digest
from reidloop_services.erased.tables import Erasure
from reidloop_services.jobs.scheduler import dispatch, restart
from reidloop_services.jobs.service import JobView
from reidloop_services.jobs.tables import Job
from reidloop_services.people.rows import no_such_person
from reidloop_services.privacy.job import ERASURE, AcceptedErasure, notes_on, nothing_stored
from reidloop_services.privacy.registry import features_of, find_place
from reidloop_services.privacy.schemas import ErasurePreview, ErasureRequest, ErasureView


def record_erasure(session: Session, erasing: Erasing, not_found: int = 0) -> Job:
    """An entry for each person and track, and one for all items. Call `dispatch` after the commit."""
    place, tracks = erasing.place, {*erasing.tracks, *([UNCUT_VIDEOS] if erasing.videos else [])}
    request = AcceptedErasure(**place.named, not_removed=notes_on(erasing))
    if request.domain or erasing.restarted:
        request.restarted_jobs = sorted(erasing.restarted)
    if erasing.onward:
        request.site_erasures = [record_erasure(session, one).id for one in erasing.onward]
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


class Outcome(NamedTuple):
    """The unknown are those that no row and no earlier erasure names."""

    erasing: Erasing
    unknown_people: list[str]
    unknown_tracks: list[str]
    unknown_items: list[int]
    earlier: Job | None

    @property
    def is_new(self) -> bool:
        return self.erasing.unread or self.erasing.removed.total() > 0

    @property
    def repeats(self) -> Job | None:
        """Items and grouped people are passed over, since one may expire while the caller decides."""
        return None if self.is_new or self.unknown_people or self.unknown_tracks else self.earlier


def erase(
    context: Context, request: ErasureRequest, event: Event | None = None, *, is_replay: bool = False
) -> JobView:
    """A repeat that finds nothing new gives the earlier job, and retries it if it had failed."""
    with context.db.write() as session:
        outcome = erase_rows(session, request, is_replay=is_replay)
        job = (
            record_erasure(
                session, outcome.erasing, len(outcome.unknown_items) + len(outcome.erasing.unknown_grouped)
            )
            if outcome.is_new
            else outcome.repeats
        )
        if job is None:
            raise _not_found(outcome)
        if event and outcome.is_new:
            for onward, job_id in zip(
                outcome.erasing.onward, ERASURE.request_of(job).site_erasures, strict=True
            ):
                event.log_effect(session, Subject(onward.place.name, request.gallery, job_id))
        if job.state == "failed":
            restart(session, job)
        view = JobView.of(job)
    dispatch(context)
    return view


def erase_rows(session: Session, request: ErasureRequest, *, is_replay: bool = False) -> Outcome:
    require_ids(*request.people)
    place = find_place(session, request.domain, request.gallery)
    people, tracks, items = (
        set(map(as_stored, request.people)),
        {*(request.tracks or ())},
        {*(request.item_ids or ())},
    )
    digests = {one: person_digest(place.id, one) for one in people} | {
        one: track_digest(place.id, one) for one in tracks
    }
    by_digest = last_erasures(session, digests.values())
    earlier = {one: by_digest[digest] for one, digest in digests.items() if digest in by_digest}
    by_item = last_erasures_of_items(session, place.id, items)

    # A person id may come back with a later upload. A track belongs to one upload, and cannot.
    erasing = Erasing(place, people, tracks - earlier.keys(), {*items}, request.uncut_videos)
    erasing.is_replay = is_replay
    erasing.grouped_people.update(request.grouped_people or ())
    features = features_of(place.kind)
    if people:
        since = min(earlier[one].number if one in earlier else 0 for one in people)
        erasing.unread = any(feature.may_hold(session, place, since) for feature in features)
    for feature in features:
        feature.erase(session, erasing)
    for of_site in erasing.onward:
        for feature in features_of("domain"):
            feature.erase(session, of_site)
        erasing.restarted |= of_site.restarted
    if erasing.found and not erasing.removed.total():  # they were only among a report's examples
        erasing.removed["id_records"] = 1
    known = erasing.found | earlier.keys()
    return Outcome(
        erasing,
        unknown_people=sorted(people - known),
        unknown_tracks=sorted(tracks - known),
        unknown_items=sorted(items - erasing.item_ids - by_item.keys()),
        earlier=max([*earlier.values(), *by_item.values()], key=lambda job: job.number, default=None),
    )


def _not_found(outcome: Outcome) -> NotFoundError:
    name = outcome.erasing.place.name
    if outcome.unknown_people or outcome.unknown_tracks:
        return nothing_stored(name)
    if outcome.unknown_items:
        return NotFoundError(
            "item_not_found", f"The gallery {name!r} holds none of these items. Search for them again."
        )
    if numbers := outcome.erasing.unknown_grouped:
        return no_such_person(name, min(numbers))
    return NotFoundError("video_not_found", f"The site {name!r} has no video that waits to be cut.")


def delete_domain(context: Context, name: str) -> JobView:
    return delete_place(context, domain=name)


def delete_gallery(context: Context, name: str) -> JobView:
    return delete_place(context, gallery=name)


def delete_place(context: Context, **named: str) -> JobView:
    with context.db.write() as session:
        erasing = Erasing(find_place(session, **named))
        for feature in features_of(erasing.place.kind):
            feature.delete(session, erasing)
        job = JobView.of(record_erasure(session, erasing))
    dispatch(context)
    return job


# What an erasure would take, for whoever must confirm it.


def preview_erasure(context: Context, request: ErasureRequest) -> ErasurePreview:
    """It erases the rows and takes that back, so it cannot differ from what the erasure would do."""
    with context.db.write() as session:
        outcome = erase_rows(session, request)
        erasing = outcome.erasing
        preview = ErasurePreview(
            removed=erasing.removed,
            removed_from_sites={one.place.name: one.removed for one in erasing.onward},
            not_removed=notes_on(erasing),
            restarted_jobs=sorted(erasing.restarted),
            linked_tracks=sorted(erasing.tracks.difference(request.tracks or ())),
            linked_item_ids=sorted(erasing.linked_items),
            left_item_ids=sorted(erasing.left_items),
            unknown_person_ids=outcome.unknown_people,
            unknown_item_ids=outcome.unknown_items,
            unknown_grouped_people=sorted(erasing.unknown_grouped),
            unknown_tracks=outcome.unknown_tracks,
            unread=erasing.unread,
            repeats=outcome.repeats.id if outcome.repeats else None,
        )
        session.rollback()
    return preview
