"""The client's methods for erasures and the inventory."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack, cast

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


class ErasureFields(TypedDict, total=False):
    """Where to erase, and whom."""

    domain: str | None
    gallery: str | None
    item_ids: Sequence[int] | None
    person_ids: Sequence[str] | None
    tracks: Sequence[str] | None
    uncut_videos: bool | None
    grouped_people: Sequence[int] | None


class ErasureMethods:
    _api: Connection

    def erase(self, person_id: str | None = None, **fields: Unpack[ErasureFields]) -> Job:
        """Remove people, a site's tracks or a gallery's items. The job's result is the one receipt.

        A site's videos that are not yet cut go if `uncut_videos` says so, and by default if tracks do.
        """
        return self._api.start("POST", route("erasures"), json=_body(person_id, fields))

    def preview_erasure(
        self, person_id: str | None = None, **fields: Unpack[ErasureFields]
    ) -> ErasurePreview:
        """What `erase` would remove, and which of its ids are unknown."""
        body = _body(person_id, fields)
        return cast(ErasurePreview, self._api.call("POST", route("erasures", "preview"), json=body))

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
        if any(one["digest_withheld"] for one in erasures):
            raise ReidloopError("Only an admin's key is told who was erased. Export the list with one.")
        Path(path).write_text(json.dumps(head | {"erasures": erasures}))
        return Path(path)

    def inventory(self) -> Iterator[Holding]:
        return self._api.pages(route("inventory"))


def _body(person_id: str | None, fields: ErasureFields) -> dict[str, Any]:
    """Leaves out empty lists. A bare string is one name, and not its letters."""
    body = given(person_id=person_id, **fields)
    for name in ("item_ids", "person_ids", "tracks", "grouped_people"):
        if several := body.pop(name, None):
            body[name] = [several] if isinstance(several, str) else [*several]
    return body
