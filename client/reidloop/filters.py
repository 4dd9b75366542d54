"""Filters and times, as the fields of a form or a query."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from reidloop.connection import given
from reidloop.errors import ReidloopError

AnyOf = str | Sequence[str] | None  # a filter keeps the items that have any of these ids


def filter_fields(
    person_id: AnyOf, camera: AnyOf, after: datetime | None, before: datetime | None
) -> dict[str, Any]:
    person_id, camera = _ids(person_id), _ids(camera)
    return as_text(
        {"person_id": person_id, "camera": camera, "captured_after": after, "captured_before": before}
    )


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
