"""What a layout makes of an upload's files."""

import re
import unicodedata
from dataclasses import dataclass, field
from datetime import MAXYEAR, MINYEAR, datetime
from typing import NamedTuple

from reidloop_engine.data.image_set import Split
from reidloop_engine.data.tracks import Track

RARE_SUFFIXES = (".jfif", ".jif", ".jpe", ".pjpeg", ".pjp", ".dib")  # as Windows and its browsers save them
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", *RARE_SUFFIXES)
VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov", ".avi")
MAX_ID_LENGTH = 200
OTHER_SPACES = "[\u00a0\u2000-\u200a\u202f\u205f\u3000]"
INVISIBLE = "[\u200b\u2060\ufeff]"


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
