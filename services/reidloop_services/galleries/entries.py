"""What an item is made from: its images, if any, and what the user says about it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from reidloop_engine.data.image_set import clean_id
from reidloop_engine.data.listing import MAX_ID_LENGTH, is_valid_id
from reidloop_services.core.db.base import Json, as_utc
from reidloop_services.core.errors import InvalidError
from reidloop_services.core.names import require_ids
from reidloop_services.models.schemas import Photo

MAX_METADATA_BYTES, MAX_METADATA_DEPTH = 2048, 8


@dataclass(frozen=True)
class Entry:
    photo: Photo | list[Photo] | None  # a list is one track, and None stands for a vector that was given
    person_id: str | None = None
    camera: str | None = None
    captured_at: datetime | None = None
    captured_until: datetime | None = None
    track_id: str | None = None
    metadata: Json | None = None

    @property
    def photos(self) -> list[Photo]:
        return [self.photo] if isinstance(self.photo, Photo) else self.photo or []

    def labels(self) -> Json:
        """As they are stored."""
        return {
            "person_id": _cleaned(self.person_id),
            "camera": _cleaned(self.camera),
            "captured_at": self.captured_at and as_utc(self.captured_at),
            "captured_until": self.captured_until and as_utc(self.captured_until),
            "track_id": _cleaned(self.track_id),
            "metadata": self.metadata,
        }

    def require_valid(self) -> None:
        require_ids(self.person_id, self.camera)
        if self.track_id and not is_valid_id(self.track_id):
            detail = f"A track id may have {MAX_ID_LENGTH} characters, and no control character."
            raise InvalidError("invalid_id", detail)
        first, last = self.captured_at, self.captured_until
        if last and (first is None or as_utc(last) < as_utc(first)):
            detail = "captured_until is a track's last time, so it needs a captured_at that is no later."
            raise InvalidError("invalid_times", detail)
        if self.metadata is not None:
            _require_bounded(self.metadata)


def parse_metadata(text: str) -> Json | None:
    """From a form's field, where an empty one means none."""
    if not text:
        return None
    try:
        if isinstance(metadata := json.loads(text[: 16 * MAX_METADATA_BYTES]), dict):
            return metadata
    except (ValueError, RecursionError):
        pass
    raise _invalid_metadata("is not such an object")


def joined_into_tracks(entries: Iterable[Entry]) -> list[Entry]:
    """Images with one camera and track id become one entry, at the place of the first."""
    groups: dict[object, list[Entry]] = {}
    for place, entry in enumerate(entries):
        entry.require_valid()
        track_id = _cleaned(entry.track_id)
        groups.setdefault((_cleaned(entry.camera), track_id) if track_id else place, []).append(entry)
    return [group[0] if len(group) == 1 else _as_track(group) for group in groups.values()]


def _as_track(images: Sequence[Entry]) -> Entry:
    people = {_cleaned(one.person_id) for one in images} - {None}
    notes = [one.metadata for one in images if one.metadata is not None]
    if len(people) > 1 or any(note != notes[0] for note in notes):
        field = "person_id" if len(people) > 1 else "metadata"
        detail = f"The images of the track {images[0].track_id!r} differ in {field}. Give a track only one."
        raise InvalidError("invalid_track", detail)
    times = [as_utc(time) for one in images for time in (one.captured_at, one.captured_until) if time]
    return replace(
        images[0],
        photo=[photo for one in images for photo in one.photos],
        person_id=next(iter(people), None),
        captured_at=min(times, default=None),
        captured_until=max(times, default=None),
        metadata=next(iter(notes), None),
    )


def _cleaned(text: str | None) -> str | None:
    return (text and clean_id(text)) or None


def _require_bounded(metadata: Json) -> None:
    level: list[Any] = [metadata]
    for _ in range(MAX_METADATA_DEPTH):
        inner = (one.values() if isinstance(one, dict) else one for one in level)
        if not (level := [one for values in inner for one in values if isinstance(one, dict | list)]):
            break
    else:
        raise _invalid_metadata("is nested deeper")
    try:
        size = len(json.dumps(metadata, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode())
    except ValueError:
        raise _invalid_metadata("holds a number that is not finite, or text that is not Unicode") from None
    if size > MAX_METADATA_BYTES:
        raise _invalid_metadata(f"has {size:,} bytes")


def _invalid_metadata(fault: str) -> InvalidError:
    return InvalidError(
        "invalid_metadata",
        f"An item's metadata is a JSON object of up to {MAX_METADATA_BYTES:,} bytes and "
        f"{MAX_METADATA_DEPTH} levels, and this one {fault}.",
    )
