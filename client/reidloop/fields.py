"""Turning a caller's files, filters and times into the fields of a request."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict

from reidloop.connection import given
from reidloop.errors import ReidloopError

Location = str | PathLike[str]
Image = Location | bytes
Box = Sequence[float] | str  # left, top, width and height, in the upright image's pixels
Boxes = Box | Sequence[Box | None] | None  # one for all images, or one for each

AnyOf = str | Sequence[str] | None  # a filter keeps the items that have any of these ids


class TimeRange(TypedDict, total=False):
    """A track counts if any part of it lies in the range."""

    captured_after: datetime | None
    captured_before: datetime | None


class Filters(TimeRange, total=False):
    person_id: AnyOf
    camera: AnyOf


def as_parts(field: str, images: Image | Sequence[Image]) -> list[tuple[str, tuple[str, bytes]]]:
    return [
        (
            field,
            ("image", image) if isinstance(image, bytes) else (Path(image).name, Path(image).read_bytes()),
        )
        for image in ([images] if isinstance(images, str | bytes | PathLike) else images)
    ]


def box_fields(boxes: Boxes) -> dict[str, list[str]]:
    def written(box: Any) -> str:
        return "" if box is None else box if isinstance(box, str) else ",".join(map(str, box))

    if boxes is None:
        return {}
    is_one = isinstance(boxes, str) or all(one is not None and not isinstance(one, Iterable) for one in boxes)
    return {"box": [written(boxes)] if is_one else [*map(written, boxes)]}


def filter_fields(filters: Mapping[str, Any]) -> dict[str, Any]:
    """A name that is no filter goes along, so that the service refuses it and names the right ones."""
    return as_text({name: _ids(value) for name, value in filters.items()})


def as_text(fields: Mapping[str, object]) -> dict[str, Any]:
    return given(**with_times_as_text(fields))


def with_times_as_text(fields: Mapping[str, object]) -> dict[str, Any]:
    return {name: one.isoformat() if isinstance(one, datetime) else one for name, one in fields.items()}


def _ids(ids: AnyOf) -> AnyOf:
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        return ids
    if not (several := [*ids]):  # it would be sent as no filter, and so find everyone
        raise ReidloopError("A filter's list of ids is empty. Name at least one, or pass None.")
    return several
