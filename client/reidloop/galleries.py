"""The client's methods for galleries, their items and search."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from types import EllipsisType
from typing import Literal, cast

from reidloop.connection import Connection, given, once, route
from reidloop.files import Image, Location, as_parts
from reidloop.filters import AnyOf, as_text, filter_fields
from reidloop.packing import OnProgress
from reidloop.sending import Target, send_archive
from reidloop.types import (
    Gallery,
    Item,
    ItemDetails,
    Job,
    SearchResult,
)
from reidloop.vectors import Vector, as_base64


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
    ) -> Gallery:
        """Create a gallery or change the options given. `retention_days=None` removes the limit."""
        options = given(centre_cameras=centre_cameras, group_people=group_people, keep_images=keep_images)
        if retention_days is not ...:
            options["retention_days"] = retention_days
        return cast(Gallery, self._api.call("PUT", route("galleries", name), json=options))

    def galleries(self) -> Iterator[Gallery]:
        return self._api.pages(route("galleries"))

    def gallery(self, name: str) -> Gallery:
        return cast(Gallery, self._api.call("GET", route("galleries", name)))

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
    ) -> list[Item]:
        """With a `track_id`, the images become one item.

        A repeat with the same `idempotency_key` enrols nothing, and gives the same items.
        """
        fields = as_text({"captured_at": captured_at, "captured_until": captured_until})
        fields |= given(person_id=person_id, camera=camera, track_id=track_id)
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
        pattern: str | None = None,
        unknown_id: str | None = None,
        layout: str | None = None,
        whole_tracks: bool | None = None,
    ) -> Job:
        """Enrol a folder, an archive or a video. A track is one item, but in a manifest only if asked."""
        query = given(pattern=pattern, unknown_id=unknown_id, layout=layout, whole_tracks=whole_tracks)
        target = Target(route("galleries", gallery, "imports"), {"gallery": gallery}, query)
        return send_archive(self._api, target, path, on_progress, idempotency_key)

    def items(
        self,
        gallery: str,
        *,
        person_id: AnyOf = None,
        camera: AnyOf = None,
        captured_after: datetime | None = None,
        captured_before: datetime | None = None,
        enrolled_after: datetime | None = None,
        enrolled_before: datetime | None = None,
    ) -> Iterator[ItemDetails]:
        """In the order of enrolment."""
        filters = filter_fields(person_id, camera, captured_after, captured_before)
        enrolled = as_text({"enrolled_after": enrolled_after, "enrolled_before": enrolled_before})
        return self._api.pages(route("galleries", gallery, "items"), **filters, **enrolled)

    def item(self, gallery: str, item_id: int) -> ItemDetails:
        return cast(ItemDetails, self._api.call("GET", route("galleries", gallery, "items", item_id)))

    def item_image(self, gallery: str, item_id: int) -> bytes:
        """The kept crop's visible pixels, as a JPEG or a PNG."""
        with self._api.open("GET", route("galleries", gallery, "items", item_id, "image")) as response:
            return response.read()

    def delete_item(self, gallery: str, item_id: int) -> Job:
        """An erasure, whose result is the receipt. `erase` takes many items at once."""
        return self._api.start("DELETE", route("galleries", gallery, "items", item_id))

    def search(
        self,
        gallery: str,
        images: Image | Sequence[Image] = (),
        *,
        vector: Vector | None = None,
        model_version: int | None = None,
        item_id: int | None = None,
        k: int = 10,
        person_id: AnyOf = None,
        camera: AnyOf = None,
        captured_after: datetime | None = None,
        captured_before: datetime | None = None,
        group_by: Literal["person"] | None = None,
        rerank: bool = False,
        false_match_rate: float | None = None,
        false_alarm_rate: float | None = None,
        query_camera: str | None = None,
    ) -> SearchResult:
        """From images of one person, a `vector` with the `model_version` that made it, or a stored item."""
        filters = filter_fields(person_id, camera, captured_after, captured_before)
        fields = given(
            k=k, group_by=group_by, rerank=rerank or None, false_match_rate=false_match_rate, **filters
        )
        fields |= given(item_id=item_id, model_version=model_version)
        fields |= given(false_alarm_rate=false_alarm_rate, query_camera=query_camera)
        fields |= {} if vector is None else {"vector": as_base64(vector)}
        path = route("galleries", gallery, "search")
        return cast(SearchResult, self._api.call("POST", path, files=as_parts("image", images), data=fields))
