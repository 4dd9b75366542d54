"""The client's methods for a gallery's vectors and labels."""

import base64
import json
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Required, TypedDict, Unpack, cast

from reidloop.connection import Connection, once, route
from reidloop.errors import ReidloopError
from reidloop.filters import AnyOf, filter_fields, with_times_as_text
from reidloop.types import ItemDetails, ItemVector, NewItem

Vector = Iterable[float] | str  # such as a list or a NumPy array, or base64 of little-endian 32-bit floats


class Labels(TypedDict, total=False):
    person_id: str | None
    camera: str | None
    captured_at: datetime | str | None  # of a track, its first time
    captured_until: datetime | str | None
    track_id: str | None
    metadata: Mapping[str, object] | None


class VectorItem(Labels, total=False):
    vector: Required[Vector]


class VectorMethods:
    _api: Connection

    def enrol_vectors(
        self,
        gallery: str,
        items: Iterable[VectorItem],
        *,
        model_version: int,
        idempotency_key: str | None = None,
    ) -> list[NewItem]:
        """Up to 10,000 vectors that `model_version` made, all or none."""
        packed = [
            with_times_as_text(one) | ({"vector": as_base64(one["vector"])} if "vector" in one else {})
            for one in items
        ]
        path, body = route("galleries", gallery, "vectors"), {"model_version": model_version, "items": packed}
        return cast(list[NewItem], self._send("POST", path, body, headers=once(idempotency_key)))

    def vectors(
        self,
        gallery: str,
        *,
        person_id: AnyOf = None,
        camera: AnyOf = None,
        captured_after: datetime | None = None,
        captured_before: datetime | None = None,
    ) -> Iterator[ItemVector]:
        """The items with their vectors, as lists. After a promotion, later ones have another version."""
        path = route("galleries", gallery, "vectors")
        filters = filter_fields(person_id, camera, captured_after, captured_before)
        for item in self._api.pages(path, limit=1000, encoding="base64", **filters):
            content = base64.b64decode(item["vector"])
            yield item | {"vector": [*struct.unpack(f"<{len(content) // 4}f", content)]}

    def relabel(
        self, gallery: str, item_ids: int | Sequence[int], **labels: Unpack[Labels]
    ) -> list[ItemDetails]:
        """Up to 1,000 items, all or none. A label that is left out keeps its value, and None clears it."""
        ids = [item_ids] if isinstance(item_ids, int) else [*item_ids]
        body = {"item_ids": ids, **with_times_as_text(labels)}
        return cast(list[ItemDetails], self._send("PATCH", route("galleries", gallery, "items"), body))

    def _send(self, method: str, path: str, body: object, headers: Mapping[str, str] | None = None) -> Any:
        headers = {"Content-Type": "application/json", **(headers or {})}
        return self._api.call(method, path, content=json.dumps(body).encode(), headers=headers)["items"]


def as_base64(vector: Vector) -> str:
    """About a quarter of the size of its digits, and far quicker to write and read."""
    if isinstance(vector, str):
        return vector
    try:
        if convert := getattr(vector, "astype", None):
            content = convert("<f4").tobytes()
        else:
            numbers = [*vector]
            content = struct.pack(f"<{len(numbers)}f", *numbers)
    except (struct.error, OverflowError, TypeError, ValueError) as error:
        raise ReidloopError(
            f"A vector is a flat sequence of 32-bit numbers, and this is not: {error}."
        ) from None
    return base64.b64encode(content).decode()
