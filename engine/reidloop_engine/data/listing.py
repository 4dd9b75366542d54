"""The rows that a layout makes of an upload's files, and the report on them."""

import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import MAXYEAR, MINYEAR, datetime
from typing import NamedTuple

from reidloop_engine.data.image_set import Split, Track

RARE_SUFFIXES = (".jfif", ".jif", ".jpe", ".pjpeg", ".pjp", ".dib")  # as Windows and its browsers save them
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", *RARE_SUFFIXES)
VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov", ".avi")
MAX_ID_LENGTH = 200
OTHER_SPACES = "[\u00a0\u2000-\u200a\u202f\u205f\u3000]"
INVISIBLE = "[\u200b\u2060\ufeff]"

Name = tuple[str, str, str]  # a track's camera, id and recording
Span = tuple[int, int]
UNTRACKED = ("-1", "-1.0")  # what trackers write for a box that they have not yet given to a track

WOULD_DELETE_LABELS = (
    "This upload is for evaluation only, so it would delete the site's labelled evaluation set. "
    "To replace that set, send the upload with `replace_evaluation_set` (`--replace-evaluation-set`). "
    "To keep it, upload these images as a site of their own."
)


class Row(NamedTuple):
    path: str
    person_id: str
    camera: str = ""
    split: Split | None = None
    track: Track | None = None
    frame: int | None = None  # in the track's recording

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


def clean_id(text: str) -> str:
    """One spelling for ids that look the same: plain spaces and none at the ends, and composed accents."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", re.sub(OTHER_SPACES, " ", re.sub(INVISIBLE, "", text)))
    return text.strip()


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
