"""What a layout makes of an upload's files."""

from dataclasses import dataclass, field
from datetime import MAXYEAR, MINYEAR, datetime
from typing import NamedTuple

from reidloop_engine.data.image_set import Split

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
MAX_ID_LENGTH = 200


class Row(NamedTuple):
    path: str
    person_id: str
    camera: str = ""
    split: Split | None = None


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
    captured_at: dict[str, datetime] = field(default_factory=dict)  # by path; read for galleries alone


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def parse_time(text: str) -> datetime:
    """ISO 8601. Raises ValueError."""
    moment = datetime.fromisoformat(text)
    if not MINYEAR < moment.year < MAXYEAR:  # moving it to UTC could overflow
        raise ValueError("the year is out of range")
    return moment


def is_valid_id(text: str) -> bool:
    return len(text) <= MAX_ID_LENGTH and not any(character < " " for character in text)
