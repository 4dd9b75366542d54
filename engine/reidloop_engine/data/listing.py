"""The rows that a layout makes of an upload's files, and the report on them."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import MAXYEAR, MINYEAR, UTC, datetime, timedelta, timezone
from typing import NamedTuple
from zoneinfo import ZoneInfo

from reidloop_engine.data.image_set import Split, Track
from reidloop_engine.errors import DataError

RARE_SUFFIXES = (".jfif", ".jif", ".jpe", ".pjpeg", ".pjp", ".dib")  # as Windows and its browsers save them
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", *RARE_SUFFIXES)
VIDEO_SUFFIXES = tuple(
    f".{ending}"
    for ending in re.split(
        " ",
        "mp4 m4v mov qt 3gp 3g2 mkv webm avi asf wmv flv f4v ts m2ts mts m2t mpg mpeg m2v ps vob mod tod dav "
        "ifv h264 264 avc h265 265 hevc mjpeg mjpg mxf mxg ogv y4m ivf nut dv wtv rm rmvb "
        "3gpp mj2 ismv divx mpe m1v trp ogm dif dav_ h26l h266 266 vvc obu av1 sdr2",
    )
)
LARGE_BYTES = 2**16  # a file of this size may be footage
MAX_ID_LENGTH = 200

Name = tuple[str, str, str]  # a track's camera, id and recording
Span = tuple[int, int]
UNTRACKED = ("-1", "-1.0")  # what trackers write for a box that they have not yet given to a track

WOULD_DELETE_LABELS = (
    "This upload is for evaluation only, so it would delete the site's labelled evaluation set. "
    "To replace that set, send the upload with `replace_evaluation_set` (`--replace-evaluation-set`). "
    "To keep it, upload these images as a site of their own."
)


class Mark(NamedTuple):
    """Where someone is in a recording."""

    second: float | None  # from its start; None for frames with no rate
    box: tuple[int, ...]  # left, top, width and height


class Origin(NamedTuple):
    """Where a crop was cut, and where its whole track begins and ends."""

    start: datetime | None  # of the recording, with a fixed offset
    crop: Mark
    first: Mark
    last: Mark

    def with_crop_at(self, time: datetime | None) -> "Origin":
        into = self.crop.second
        return self._replace(start=time - timedelta(seconds=into) if time and into is not None else None)

    def time_of(self, mark: Mark) -> datetime | None:
        return self.start + timedelta(seconds=mark.second) if self.start and mark.second is not None else None


class Row(NamedTuple):
    path: str
    person_id: str
    camera: str = ""
    split: Split | None = None
    track: Track | None = None
    frame: int | None = None  # in the track's recording
    origin: Origin | None = None  # of a crop that reidloop cut

    @property
    def is_unnamed_track(self) -> bool:
        """Whether it can be learned from only by linking."""
        return self.track is not None and not self.person_id and self.split in ("train", None)


@dataclass(frozen=True)
class Rejected:
    path: str
    reason: str


@dataclass
class Listing:
    layout: str
    rows: list[Row] = field(default_factory=list)
    rejected: list[Rejected] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    split_warnings: list[str] = field(default_factory=list)  # a gallery has no use for them
    captured_at: dict[str, datetime] = field(default_factory=dict)  # by path; read for galleries alone


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def is_video(path: str) -> bool:
    return path.lower().endswith(VIDEO_SUFFIXES)


def parse_time(text: str) -> datetime:
    """ISO 8601. Raises ValueError."""
    moment = datetime.fromisoformat(text)
    if not MINYEAR < moment.year < MAXYEAR:  # moving it to UTC could overflow
        raise ValueError("the year is out of range")
    return moment


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise DataError(
            f"There is no time zone {name[:60]!r}. Give an IANA name, such as Europe/London or UTC."
        ) from None


def with_offset(moment: datetime, zone: str, where: str) -> datetime:
    """A time that states no zone is read on that zone's clocks. A fixed offset makes sums with it true."""
    if moment.tzinfo:
        return moment
    before, after = (zone_named(zone).utcoffset(moment.replace(fold=fold)) or timedelta() for fold in (0, 1))
    if before < after:
        raise DataError(
            f"The time of {where}, {moment:%H:%M on %Y-%m-%d}, never came in {zone}: the clocks skipped it. "
            f"Check the timezone. If the recorder ignores daylight saving, give {_fixed_zone(before)}."
        )
    if before > after:
        first, second = (f"{moment.replace(tzinfo=timezone(one)):%z}" for one in (before, after))
        raise DataError(
            f"The time of {where}, {moment:%H:%M on %Y-%m-%d}, came twice in {zone}, as the clocks went "
            f"back. Write {first} after it for the first, or {second} for the second. Or send that hour's "
            f"files apart, with {_fixed_zone(before)} or {_fixed_zone(after)}."
        )
    return moment.replace(tzinfo=timezone(before) if before else UTC)


def _fixed_zone(offset: timedelta) -> str:
    hours = offset / timedelta(hours=1)  # IANA's names have the opposite sign
    return (
        f"the timezone Etc/GMT{-int(hours):+d}"
        if hours.is_integer()
        else f"a zone that stays at {hours:+g} h"
    )


def is_valid_id(text: str) -> bool:
    return len(text) <= MAX_ID_LENGTH and min(text, default=" ") >= " "


# Making each track whole, from what its rows say of it.


def settle_tracks(listing: Listing, *, share_ids: bool) -> None:
    """Gives a track's rows one Track, with its span. With `share_ids`, an id on one row names them all."""
    if not any(row.track for row in listing.rows):
        return
    _drop_untracked(listing, keep_rows=not share_ids)
    rows, groups = listing.rows, defaultdict(list)
    for index, row in enumerate(rows):
        if row.track:
            groups[row.track[:3]].append(index)
    spans = _spans({key: [rows[index] for index in indices] for key, indices in groups.items()})
    mixed = 0
    for (camera, track_id, recording), indices in groups.items():
        people = sorted({rows[index].person_id for index in indices} - {""})
        if len(people) > 1:  # the tracker slipped, or counts its tracks for each person
            mixed += 1
            numbers = {person: f".{number}" for number, person in enumerate(people, 1)}
            for index in indices:
                part = Track(camera, track_id + numbers.get(rows[index].person_id, ""), recording)
                rows[index] = rows[index]._replace(track=part)
            continue
        track = Track(camera, track_id, recording, *spans.get((camera, track_id, recording), (None, None)))
        named = [rows[index] for index in indices if rows[index].person_id]
        for index in indices:
            row = rows[index]._replace(track=track)
            if share_ids and named and row.is_unnamed_track:
                split = named[0].split if named[0].split != "query" else "gallery"
                row = row._replace(person_id=named[0].person_id, split=split)
            rows[index] = row
    if mixed:
        listing.warnings.append(f"{mixed} tracks have several person ids, and were split by person.")


def _drop_untracked(listing: Listing, *, keep_rows: bool) -> None:
    rows = []
    for row in listing.rows:
        if row.track is None or row.track.track_id not in UNTRACKED:
            rows.append(row)
        elif keep_rows or not row.is_unnamed_track:
            rows.append(row._replace(track=None, frame=None))
    if left_out := len(listing.rows) - len(rows):
        listing.warnings.append(f"{left_out} images have the track id -1, for none, and were left out.")
    listing.rows = rows


def _spans(tracks: dict[Name, list[Row]]) -> dict[Name, Span]:
    """As stated, or else from the crops' own frames, unless each track counts those from its own start."""
    stated: dict[Name, Span] = {}
    seen: dict[Name, Span] = {}
    starts: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for key, rows in tracks.items():
        ends = [end for row in rows if row.track for end in row.track[3:] if end is not None]
        if frames := ends + [row.frame for row in rows if row.frame is not None]:
            (stated if ends else seen)[key] = min(frames), max(frames)
            starts[key[0], key[2]][min(frames)] += 1
    counted_anew = {
        where for where, counts in starts.items() if 2 * max(counts.values()) > max(2, counts.total())
    }
    return stated | {key: span for key, span in seen.items() if (key[0], key[2]) not in counted_anew}


# What ingest, and later the trained model, found in an upload.


@dataclass
class Splits:
    train: int = 0
    query: int = 0
    gallery: int = 0


@dataclass(frozen=True)
class Example:
    """How one path was read. An empty text says that it gave none."""

    path: str
    person_id: str
    camera: str
    track_id: str
    split: str


@dataclass(frozen=True)
class RecordingExample:
    """How one recording's path was read."""

    recording: str
    camera: str
    start: str | None  # in ISO 8601


@dataclass
class Report:
    layout: str | None = None
    images: int = 0
    people: int = 0  # those with a given id
    cameras: int = 0
    splits: Splits = field(default_factory=Splits)
    warnings: list[str] = field(default_factory=list)
    rejected: list[Rejected] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    tracks: int = 0
    examples: list[Example] = field(default_factory=list, compare=False)  # they differ by the wrapping folder
    recordings: list[RecordingExample] = field(default_factory=list)


@dataclass(frozen=True)
class Suspect:
    """An image that looks mislabelled. The similarities are cosines, to the mean of a person's images."""

    path: str
    person_id: str
    similarity: float
    nearest_person_id: str  # among the people who were checked
    nearest_similarity: float


@dataclass(frozen=True)
class LabelReview:
    checked: int
    images: int  # in the training set
    suspects: list[Suspect]
    format: int = 1
