"""The client's methods for erasures and the inventory."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

from reidloop.connection import Connection, given, route
from reidloop.errors import ApiError, ReidloopError
from reidloop.fields import Boxes, Image, Location, as_parts, box_fields
from reidloop.types import (
    Candidates,
    Erasure,
    ErasurePreview,
    Holding,
    Job,
)


class ErasureMethods:
    _api: Connection

    def erase(
        self,
        person_id: str | None = None,
        *,
        domain: str | None = None,
        gallery: str | None = None,
        item_ids: Sequence[int] | None = None,
        person_ids: Sequence[str] | None = None,
        tracks: Sequence[str] | None = None,
        uncut_videos: bool | None = None,
        grouped_people: Sequence[int] | None = None,
    ) -> Job:
        """Remove people, a site's tracks or a gallery's items. The job's result is the one receipt.

        A site's videos that are not yet cut go if `uncut_videos` says so, and by default if tracks do.
        """
        fields = given(person_id=person_id, domain=domain, gallery=gallery, uncut_videos=uncut_videos)
        return self._api.start(
            "POST",
            route("erasures"),
            json=fields
            | _lists(item_ids=item_ids, person_ids=person_ids, tracks=tracks, grouped_people=grouped_people),
        )

    def preview_erasure(
        self,
        person_id: str | None = None,
        *,
        domain: str | None = None,
        gallery: str | None = None,
        item_ids: Sequence[int] | None = None,
        person_ids: Sequence[str] | None = None,
        tracks: Sequence[str] | None = None,
        uncut_videos: bool | None = None,
        grouped_people: Sequence[int] | None = None,
    ) -> ErasurePreview:
        """What `erase` would remove, and which of its ids are unknown."""
        fields = given(person_id=person_id, domain=domain, gallery=gallery, uncut_videos=uncut_videos)
        fields |= _lists(
            item_ids=item_ids, person_ids=person_ids, tracks=tracks, grouped_people=grouped_people
        )
        return cast(ErasurePreview, self._api.call("POST", route("erasures", "preview"), json=fields))

    def erasure_candidates(
        self,
        images: Image | Sequence[Image],
        *,
        domain: str | None = None,
        gallery: str | None = None,
        k: int = 10,
        pictures: bool = False,
        box: Boxes = None,
    ) -> Candidates:
        """Whom these photos of one person may show. Nothing is erased, and the photos are not kept."""
        path, fields = (
            route("erasures", "candidates"),
            given(domain=domain, gallery=gallery, k=k, pictures=pictures or None) | box_fields(box),
        )
        return cast(Candidates, self._api.call("POST", path, files=as_parts("image", images), data=fields))

    def erasures(self) -> Iterator[Erasure]:
        """Newest first."""
        return self._api.pages(route("erasures"))

    def export_erasures(self, path: Location) -> Path:
        """Save the list, with revoked keys and galleries' options, for `reidloop restore --erasures`."""
        try:
            head = {"format": 2, "restrictions": self._api.call("GET", route("erasures", "restrictions"))}
        except ApiError as error:
            if error.status != 403:  # a key that is limited to galleries may not read them
                raise
            head = {"format": 1}
        erasures = [*self.erasures()]
        if any(one.get("digest_withheld") for one in erasures):
            raise ReidloopError("Only an admin's key is told who was erased. Export the list with one.")
        Path(path).write_text(json.dumps(head | {"erasures": erasures}))
        return Path(path)

    def inventory(self) -> Iterator[Holding]:
        return self._api.pages(route("inventory"))


def _lists(**sequences: Sequence[object] | None) -> dict[str, list[object]]:
    """Without the empty ones. A bare string is one name, and not its letters."""
    return {name: [one] if isinstance(one, str) else [*one] for name, one in sequences.items() if one}
