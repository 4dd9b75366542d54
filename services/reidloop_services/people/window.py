"""What one round of grouping reads: a batch of waiting items, and the grouped ones nearest in time."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from reidloop_engine.index import Ids
from reidloop_engine.linking.arrivals import BATCH, WINDOW
from reidloop_engine.linking.certainties import Certainties, Pair, Times
from reidloop_services.db.base import now
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.people import rows
from reidloop_services.people.tables import Person, Separation, Sighting

SETTLING = timedelta(minutes=10)  # after its enrolment, an item stays with its person
LONGEST_PAUSE = timedelta(seconds=10)  # within a track; after it, the tracker may have used its id again


class Track(NamedTuple):
    item_id: int
    person: int | None  # None if this round is to find that
    person_id: str | None
    camera: str | None
    track_id: str | None
    captured_at: datetime | None
    seen_at: datetime
    seen_until: datetime
    person_so_far: int | None = None  # of an item that is linked again


TRACKS = select(
    GalleryItem.id,
    Sighting.person,
    GalleryItem.person_id,
    GalleryItem.camera,
    GalleryItem.track_id,
    GalleryItem.captured_at,
    rows.SEEN_AT,
    rows.SEEN_UNTIL,
).outerjoin_from(GalleryItem, Sighting)


def read_window(session: Session, gallery: Gallery) -> list[Track]:
    """In the order of their ids. It is empty if no item waits."""
    later = GalleryItem.gallery_id == gallery.id, GalleryItem.id > rows.last_grouped(session, gallery)
    batch = [
        Track(*row) for row in session.execute(TRACKS.where(*later).order_by(GalleryItem.id).limit(BATCH))
    ]
    if not batch:
        return []
    ids = _nearest_in_time(session, gallery, sorted(one.seen_until for one in batch)[len(batch) // 2])
    # A person id finds its person, however long ago they were seen.
    named = later[0], GalleryItem.person_id.in_({one.person_id for one in batch if one.person_id})
    earliest = select(func.min(GalleryItem.id)).where(*named).group_by(GalleryItem.person_id)
    ids += (one for one in session.scalars(earliest) if one < batch[0].item_id)
    grouped = session.execute(TRACKS.where(GalleryItem.id.in_(ids)).order_by(GalleryItem.id))
    return [*_with_young_ones_loose(session, gallery, [Track(*row) for row in grouped]), *batch]


def certainties(session: Session, tracks: Sequence[Track]) -> Certainties:
    """It includes what is known of these people from their items outside the window."""
    place_of = {one.person: place for place, one in enumerate(tracks) if one.person}
    person_ids = {
        place: one.person_id for place, one in enumerate(tracks) if one.person_id and not one.person
    }
    person_ids |= {place_of[person]: given for person, given in rows.person_ids_of(session, place_of).items()}
    apart = session.execute(
        select(Separation.person, Separation.other).where(Separation.person.in_(place_of))
    )
    different = [(place_of[one], place_of[other]) for one, other in apart if other in place_of]
    return Certainties(person_ids, _parts_of_one_track(tracks), different)


def cameras_and_times(tracks: Sequence[Track]) -> tuple[Ids, Times]:
    """Only a track with a length shows who was beside it, since a lone time may be as coarse as a date."""
    numbers = {camera: number for number, camera in enumerate({one.camera: None for one in tracks})}
    times = np.full((len(tracks), 2), np.nan)
    for place, one in enumerate(tracks):
        if one.camera and one.captured_at and one.seen_until > one.seen_at:
            # One track may begin in the very second in which another of that person ends.
            times[place] = one.seen_at.timestamp(), np.nextafter(one.seen_until.timestamp(), -np.inf)
    return np.array([numbers[one.camera] for one in tracks]), times


def _with_young_ones_loose(session: Session, gallery: Gallery, grouped: Sequence[Track]) -> Iterator[Track]:
    """Their true partners may have come since. Each person's first item stays, and so keeps the id alive."""
    young = (
        select(Sighting.item_id)
        .join(GalleryItem)
        .join(Person, Person.id == Sighting.person)
        .where(
            Sighting.item_id.in_([one.item_id for one in grouped if not one.person_id]),
            Sighting.version == gallery.version,
            GalleryItem.created_at > now() - SETTLING,
            ~Person.edited,
        )
    )
    loose, met = set(session.scalars(young)), set[int | None]()
    for one in grouped:
        is_loose = one.person in met and one.item_id in loose
        yield one._replace(person=None, person_so_far=one.person) if is_loose else one
        met.add(one.person)


def _nearest_in_time(session: Session, gallery: Gallery, moment: datetime) -> list[int]:
    own = select(Sighting.item_id, Sighting.seen_until).filter_by(gallery_id=gallery.id)
    sides = (
        own.where(Sighting.seen_until <= moment).order_by(Sighting.seen_until.desc()),
        own.where(Sighting.seen_until > moment).order_by(Sighting.seen_until),
    )
    near = [row for side in sides for row in session.execute(side.limit(WINDOW))]
    return [item_id for item_id, _ in sorted(near, key=lambda row: abs(row[1] - moment))[:WINDOW]]


def _parts_of_one_track(tracks: Sequence[Track]) -> list[Pair]:
    """Items that follow one another in a camera under one track id, of which one at least is new."""
    timed = [place for place, one in enumerate(tracks) if one.camera and one.track_id and one.captured_at]
    timed.sort(key=lambda place: (tracks[place].camera, tracks[place].track_id, tracks[place].seen_at))

    def goes_on(one: Track, other: Track) -> bool:
        is_same = (one.camera, one.track_id) == (other.camera, other.track_id)
        return (
            is_same and other.seen_at - one.seen_until <= LONGEST_PAUSE and not (one.person and other.person)
        )

    return [(one, other) for one, other in pairwise(timed) if goes_on(tracks[one], tracks[other])]
