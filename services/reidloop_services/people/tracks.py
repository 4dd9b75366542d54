"""A gallery's items as the tracks that linking takes, and what is certain about them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, String, case, cast, func, select, true
from sqlalchemy.orm import Session, outerjoin

from reidloop_engine.linking.constraints import Certainties, Groups, Pair, Recorded, Times, find_successions
from reidloop_engine.search import Ids
from reidloop_services.core.db.base import LARGEST_ID, Json
from reidloop_services.galleries.tables import GalleryItem, ImportedItem
from reidloop_services.people import rows, tables
from reidloop_services.people.tables import Separation, Sighting

LONGEST_PAUSE = timedelta(seconds=10)  # within a track; after it, the tracker may have used its id again
RECORDINGS_APART = timedelta(hours=1)  # after such a pause, a recording's name stands for another file
LONGEST_ENROLMENT = timedelta(days=1)  # of one recording's tracks, which may have frames and no times
EARLIEST, LATEST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


class Track(NamedTuple):
    item_id: int
    person: int | None  # None if this round is to find that
    person_id: str | None
    camera: str | None
    track_id: str | None
    captured_at: datetime | None
    seen_at: datetime
    seen_until: datetime
    recording: str | int | None  # its name or, where it has none, the import that it came in
    frames: tuple[int, int] | None  # its first and last in that recording
    seconds: tuple[float, ...] | None  # the same, from the recording's start
    boxes: tuple[float, ...] | None  # the first and the last: left, top, width and height
    person_so_far: int | None = None  # of an item that is linked again
    is_outdated: bool = False  # whether this round regroups it

    @property
    def stored_person(self) -> int | None:
        return self.person or self.person_so_far


ITEMS = select(
    GalleryItem.id,
    Sighting.person,
    GalleryItem.person_id,
    GalleryItem.camera,
    GalleryItem.track_id,
    GalleryItem.captured_at,
    tables.SEEN_AT,
    tables.SEEN_UNTIL,
    ImportedItem.job_number,
    GalleryItem.user_metadata,
).select_from(
    outerjoin(GalleryItem, Sighting).outerjoin(ImportedItem, ImportedItem.item_id == GalleryItem.id)
)


def read_tracks(session: Session, *chosen: ColumnElement[bool]) -> list[Track]:
    """Reads the chosen items, in the order of their ids."""
    found = sorted(session.execute(ITEMS.where(*chosen)), key=lambda row: row.id)
    return [
        Track._make(
            (*row[:-2], *_place_in_footage(row.user_metadata or {}, row.camera, row.job_number), None, False)
        )
        for row in found
    ]


def certainties(session: Session, tracks: Sequence[Track]) -> Certainties:
    """It includes the person ids that these people have from their other items."""
    place_of = {one.person: place for place, one in enumerate(tracks) if one.person}
    person_ids = {
        place: one.person_id for place, one in enumerate(tracks) if one.person_id and not one.person
    }
    person_ids |= {place_of[person]: given for person, given in rows.person_ids_of(session, place_of).items()}
    apart = session.execute(
        select(Separation.person, Separation.other).where(Separation.person.in_(place_of))
    )
    different = [(place_of[one], place_of[other]) for one, other in apart if other in place_of]
    return Certainties(
        person_ids, _parts_of_one_track(tracks), different, _recorded(tracks), _successions(tracks)
    )


def cameras_and_times(tracks: Sequence[Track]) -> tuple[Ids, Times]:
    """Only a track with a length shows who was beside it, since a lone time may be as coarse as a date."""
    times = np.full((len(tracks), 2), np.nan)
    for place, one in enumerate(tracks):
        if one.camera and one.captured_at and one.seen_until > one.seen_at:
            # One track may begin in the very second in which another of that person ends.
            times[place] = one.seen_at.timestamp(), np.nextafter(one.seen_until.timestamp(), -np.inf)
    return _numbered(one.camera for one in tracks), times


def may_be_beside(tracks: Sequence[Track]) -> ColumnElement[bool]:
    """Selects the rows of `read_tracks` that may share a moment with any of these, by times or by frames."""
    at_their_time = _near_in_time(tracks, timedelta(0))
    if not (filmed := [one for one in tracks if one.frames]):
        return at_their_time
    return _near_in_time(tracks, LONGEST_ENROLMENT) & (at_their_time | _of_their_recordings(filmed))


def _near_in_time(tracks: Sequence[Track], slack: timedelta) -> ColumnElement[bool]:
    began = max(min(one.seen_at for one in tracks), EARLIEST + slack)
    ended = min(max(one.seen_until for one in tracks), LATEST - slack)
    return (Sighting.seen_until >= began - slack) & (Sighting.seen_at <= ended + slack)


def _of_their_recordings(tracks: Sequence[Track]) -> ColumnElement[bool]:
    """Selects by camera and recording, and may take in some more."""
    recordings, metadata = {one.recording for one in tracks}, GalleryItem.user_metadata
    names = [one for one in recordings if isinstance(one, str) and "\0" not in one]
    jobs = [one or 0 for one in recordings if not isinstance(one, str)]
    # PostgreSQL refuses to look inside JSON that holds a null character.
    has_null = cast(metadata, String).contains("\\u0000", autoescape=True)
    is_named = case((has_null, true()), else_=cast(metadata["recording"].as_string(), String).in_(names))
    of_camera = func.coalesce(GalleryItem.camera, "").in_({one.camera or "" for one in tracks})
    return of_camera & (is_named | func.coalesce(ImportedItem.job_number, 0).in_(jobs))


def share_a_moment(ours: Sequence[Track], theirs: Sequence[Track]) -> bool:
    """Whether one camera saw any of our tracks together with any of theirs."""
    if not (ours and theirs):
        return False
    tracks = [*ours, *theirs]
    return _ungrouped(tracks).any_beside(np.arange(len(ours)), np.arange(len(ours), len(tracks)))


def tracks_beside(track: Track, others: Sequence[Track]) -> list[Track]:
    """Gives those of the others that one camera saw together with this track."""
    places = np.arange(1, 1 + len(others))
    return [*compress(others, _ungrouped([track, *others]).are_beside(np.zeros_like(places), places))]


def _ungrouped(tracks: Sequence[Track]) -> Groups:
    return Groups(*cameras_and_times(tracks), Certainties(recorded=_recorded(tracks)))


def _place_in_footage(metadata: Json, camera: str | None, job: int | None) -> tuple[object, ...]:
    """Gives a track's recording, frames, seconds and boxes.

    An import writes these keys. A user's own metadata may hold anything under them.
    """
    first, last = (metadata.get(key, metadata.get("frame")) for key in ("first_frame", "last_frame"))
    has_frames = type(first) is int and type(last) is int and 0 <= first <= last <= LARGEST_ID
    seconds = _numbers([metadata.get("second"), metadata.get("last_second")], 2)
    box, last_box = (_numbers(metadata.get(key), 4) for key in ("box", "last_box"))
    name = str(metadata.get("recording") or "")
    recording = job if not name or (job and name == camera) else name  # each day's file may be gate.mp4
    return recording, (first, last) if has_frames else None, seconds, box and last_box and box + last_box


def _numbers(given: object, count: int) -> tuple[float, ...] | None:
    if not (isinstance(given, list) and len(given) == count):
        return None
    return (
        tuple(given) if all(type(one) in (int, float) and abs(one) <= LARGEST_ID for one in given) else None
    )


def _successions(tracks: Sequence[Track]) -> list[Pair]:
    """A camera's clock goes on from file to file. Tracks with no times go by their recording's seconds."""
    (cameras, times), boxes = cameras_and_times(tracks), np.full((len(tracks), 8), np.nan)
    clocks: list[Hashable] = cameras.tolist()
    for place, one in enumerate(tracks):
        boxes[place] = one.boxes or np.nan
        if one.seconds and one.recording and not one.captured_at:
            clocks[place], times[place] = (one.camera, one.recording), one.seconds
    return find_successions(_numbered(clocks), times, boxes.reshape(-1, 2, 4))


def _recorded(tracks: Sequence[Track]) -> Recorded:
    recordings = _recordings(tracks)
    sources = _numbered(
        (recording, one.track_id or one.item_id) for recording, one in zip(recordings, tracks, strict=True)
    )
    frames = np.full((len(tracks), 2), np.nan)
    for place, one in enumerate(tracks):
        if one.frames and (one.camera or one.recording):
            frames[place] = one.frames
    # Where each crop is an item, its track also has the frames between the crops.
    firsts, lasts = np.full((2, len(tracks)), np.nan)
    np.fmin.at(firsts, sources, frames[:, 0])
    np.fmax.at(lasts, sources, frames[:, 1])
    is_crop = frames[:, 0] == frames[:, 1]
    frames[is_crop] = np.stack([firsts, lasts], axis=1)[sources[is_crop]]
    return Recorded(recordings, frames, sources)


def _recordings(tracks: Sequence[Track]) -> Ids:
    """A recorder may give each day's file the same name, and only times can tell those apart."""
    namesakes, founders = defaultdict(list), np.zeros(len(tracks), np.int64)
    for place, one in sorted(enumerate(tracks), key=lambda pair: pair[1].seen_at):
        namesakes[one.camera, one.recording].append(place)
    for places in namesakes.values():
        is_timed = all(tracks[place].captured_at for place in places)
        founder, ended = places[0], tracks[places[0]].seen_until
        for place in places:
            if is_timed and tracks[place].seen_at - ended > RECORDINGS_APART:
                founder = place
            founders[place], ended = founder, max(ended, tracks[place].seen_until)
    return founders


def _numbered(keys: Iterable[Hashable]) -> Ids:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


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
