"""Accepting an erasure. The rows go at once; a job rewrites what is packed."""

from typing import NamedTuple

from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.declaration import Erasing
from reidloop_services.erased.people import person_digest, track_digest
from reidloop_services.errors import NotFoundError
from reidloop_services.jobs.scheduling import dispatch
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import Job
from reidloop_services.jobs.transitions import restart
from reidloop_services.names import as_stored, require_ids
from reidloop_services.people.rows import no_such_person
from reidloop_services.privacy.features import features_of, find_place
from reidloop_services.privacy.ledger import last_erasures, last_erasures_of_items, record_erasure
from reidloop_services.privacy.receipts import nothing_stored
from reidloop_services.privacy.schemas import ErasureRequest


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


def erase(context: Context, request: ErasureRequest, *, is_replay: bool = False) -> JobView:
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
