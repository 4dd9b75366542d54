"""The client's methods for galleries: their items, their vectors and search."""

import base64
import json
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from types import EllipsisType
from typing import Any, Literal, Required, TypedDict, Unpack, cast

from reidloop.connection import Connection, given, once, route
from reidloop.errors import ReidloopError
from reidloop.fields import (
    Boxes,
    Filters,
    Image,
    Location,
    as_parts,
    as_text,
    box_fields,
    filter_fields,
    with_times_as_text,
)
from reidloop.types import (
    Camera,
    DetectedPerson,
    Gallery,
    Item,
    ItemDetails,
    ItemVector,
    Job,
    NewItem,
    SearchResult,
)
from reidloop.uploads import ImportOptions, OnProgress, Target, send_archive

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


class ItemFilters(Filters, total=False):
    enrolled_after: datetime | None
    enrolled_before: datetime | None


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

    def vectors(self, gallery: str, **filters: Unpack[Filters]) -> Iterator[ItemVector]:
        """The items with their vectors, as lists. After a promotion, later ones have another version."""
        path = route("galleries", gallery, "vectors")
        for item in self._api.pages(path, limit=1000, encoding="base64", **filter_fields(filters)):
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


class GalleryMethods:
    _api: Connection

    def put_gallery(
        self,
        name: str,
        *,
        keep_images: bool | None = None,
        retention_days: float | EllipsisType | None = ...,
        centre_cameras: bool | None = None,
        group_people: bool | None = None,
        recording_url: str | EllipsisType | None = ...,
    ) -> Gallery:
        """Create a gallery or change the options given. None removes `retention_days` or `recording_url`."""
        options = given(centre_cameras=centre_cameras, group_people=group_people, keep_images=keep_images)
        removable = {"retention_days": retention_days, "recording_url": recording_url}
        options |= {option: value for option, value in removable.items() if value is not ...}
        return cast(Gallery, self._api.call("PUT", route("galleries", name), json=options))

    def galleries(self) -> Iterator[Gallery]:
        return self._api.pages(route("galleries"))

    def gallery(self, name: str) -> Gallery:
        return cast(Gallery, self._api.call("GET", route("galleries", name)))

    def cameras(self, gallery: str) -> list[Camera]:
        """Each camera, and whether it has changed or is new since the live version learned it."""
        return cast(list[Camera], self._api.call("GET", route("galleries", gallery, "cameras"))["items"])

    def delete_gallery(self, name: str) -> Job:
        return self._api.start("DELETE", route("galleries", name))

    def enrol(
        self,
        gallery: str,
        images: Image | Sequence[Image],
        *,
        person_id: str | None = None,
        camera: str | None = None,
        captured_at: datetime | None = None,
        captured_until: datetime | None = None,
        track_id: str | None = None,
        metadata: Mapping[str, object] | None = None,
        idempotency_key: str | None = None,
        box: Boxes = None,
    ) -> list[Item]:
        """Enrol crops, or the person in each frame or photo. With a `track_id`, they become one item.

        A repeat with the same `idempotency_key` enrols nothing, and gives the same items.
        """
        fields = as_text({"captured_at": captured_at, "captured_until": captured_until})
        fields |= given(person_id=person_id, camera=camera, track_id=track_id) | box_fields(box)
        fields |= {} if metadata is None else {"metadata": json.dumps(metadata)}
        path, headers = route("galleries", gallery, "items"), once(idempotency_key)
        reply = self._api.call("POST", path, files=as_parts("images", images), data=fields, headers=headers)
        return cast(list[Item], reply["items"])

    def import_gallery(
        self,
        gallery: str,
        path: Location,
        *,
        on_progress: OnProgress | None = None,
        idempotency_key: str | None = None,
        **options: Unpack[ImportOptions],
    ) -> Job:
        """Enrol a folder, an archive or a video. A track is one item, but in a manifest only if asked."""
        if unknown := options.keys() - ImportOptions.__optional_keys__:  # the route would pass it over
            raise TypeError(f"import_gallery() got an unexpected keyword argument {min(unknown)!r}")
        target = Target(route("galleries", gallery, "imports"), {"gallery": gallery}, given(**options))
        return send_archive(self._api, target, path, on_progress, idempotency_key)

    def items(self, gallery: str, **filters: Unpack[ItemFilters]) -> Iterator[ItemDetails]:
        """In the order of enrolment."""
        return self._api.pages(route("galleries", gallery, "items"), **filter_fields(filters))

    def item(self, gallery: str, item_id: int) -> ItemDetails:
        return cast(ItemDetails, self._api.call("GET", route("galleries", gallery, "items", item_id)))

    def item_image(self, gallery: str, item_id: int) -> bytes:
        """The kept crop's visible pixels, as a JPEG or a PNG."""
        with self._api.open("GET", route("galleries", gallery, "items", item_id, "image")) as response:
            return response.read()

    def delete_item(self, gallery: str, item_id: int) -> Job:
        """An erasure, whose result is the receipt. `erase` takes many items at once."""
        return self._api.start("DELETE", route("galleries", gallery, "items", item_id))

    def detect(self, image: Image) -> list[DetectedPerson]:
        """The people in a frame or a photo, from left to right. `search` and `enrol` take one's `box`."""
        reply = self._api.call("POST", route("detections"), files=as_parts("image", image))
        return cast(list[DetectedPerson], reply["people"])

    def search(
        self,
        gallery: str,
        images: Image | Sequence[Image] = (),
        *,
        vector: Vector | None = None,
        model_version: int | None = None,
        item_id: int | None = None,
        k: int = 10,
        group_by: Literal["person"] | None = None,
        rerank: bool = False,
        false_match_rate: float | None = None,
        false_alarm_rate: float | None = None,
        query_camera: str | None = None,
        box: Boxes = None,
        **filters: Unpack[Filters],
    ) -> SearchResult:
        """From images of one person, a `vector` with the `model_version` that made it, or a stored item."""
        fields = filter_fields(filters)
        fields |= given(k=k, group_by=group_by, rerank=rerank or None, false_match_rate=false_match_rate)
        fields |= given(item_id=item_id, model_version=model_version)
        fields |= given(false_alarm_rate=false_alarm_rate, query_camera=query_camera) | box_fields(box)
        fields |= {} if vector is None else {"vector": as_base64(vector)}
        path = route("galleries", gallery, "search")
        return cast(SearchResult, self._api.call("POST", path, files=as_parts("image", images), data=fields))
