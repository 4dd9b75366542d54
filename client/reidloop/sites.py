"""The client's methods for sites: their uploads, recipes, memories and links."""

import json
import tomllib
from collections.abc import Callable, Iterator, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Unpack, cast

from reidloop.connection import Connection, given, route
from reidloop.errors import ReidloopError
from reidloop.fields import Location, as_text
from reidloop.types import (
    Answer,
    AnsweredLink,
    Domain,
    Job,
    Link,
    LinkedTrack,
    LinkSummary,
    MemoryItem,
    Privacy,
    Transfer,
)
from reidloop.uploads import OnProgress, Target, UpdateOptions, is_only_video, send_archive

PARSERS: Mapping[str, Callable[[str], object]] = {".toml": tomllib.loads, ".json": json.loads}


# A user's own recipe, which travels as a named one plus overrides.


def as_assignments(fields: Mapping[str, object]) -> list[str]:
    return [
        f"{name}={value if isinstance(value, str) else json.dumps(value, default=str)}"
        for name, value in fields.items()
    ]


def read_recipe(recipe: str | PathLike[str]) -> tuple[str, list[str]]:
    """A name stands for itself. A file builds on its `base`, or on `default`, and is named after itself."""
    path = Path(recipe)
    if path.suffix.lower() not in PARSERS:
        return fspath(recipe), []
    try:
        sections = PARSERS[path.suffix.lower()](path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise ReidloopError(f"The recipe file {path} cannot be read: {error}") from None
    if not isinstance(sections, dict):
        raise ReidloopError(f"The recipe file {path} must hold an object, with a section such as `train`.")
    base = str(sections.pop("base", None) or "default")
    fields: dict[str, object] = {"name": path.stem}
    for name, section in sections.items():
        if isinstance(section, dict):
            fields |= {f"{name}.{field}": value for field, value in section.items()}
        else:
            fields[name] = section
    return base, as_assignments(fields)


class SiteMethods:
    _api: Connection

    def upload(
        self,
        path: Location | None,
        name: str,
        *,
        on_progress: OnProgress | None = None,
        idempotency_key: str | None = None,
        **options: Unpack[UpdateOptions],
    ) -> Job:
        """Send a new site's folder or archive or, with None for the path, learn it from `gallery`."""
        target = Target(route("domains"), {"domain": name}, {"name": name, **_query(options, path)})
        return send_archive(self._api, target, path, on_progress, idempotency_key)

    def update(
        self,
        name: str,
        path: Location | None = None,
        *,
        on_progress: OnProgress | None = None,
        idempotency_key: str | None = None,
        upload: str | None = None,
        **options: Unpack[UpdateOptions],
    ) -> Job:
        """Send new footage of a known site or, with no path, learn `gallery` or a retained `upload`."""
        query = _query(options, path) | given(upload=upload)
        target = Target(route("domains", name, "updates"), {"domain": name}, query)
        return send_archive(self._api, target, path, on_progress, idempotency_key)

    def transfers(self) -> Iterator[Transfer]:
        """Large archives that have arrived in part."""
        return self._api.pages(route("transfers"))

    def abandon_transfer(self, transfer_id: str) -> Transfer:
        return cast(Transfer, self._api.call("DELETE", route("transfers", transfer_id)))

    def domains(self) -> Iterator[Domain]:
        return self._api.pages(route("domains"))

    def domain(self, name: str) -> Domain:
        return cast(Domain, self._api.call("GET", route("domains", name)))

    def set_domain(self, name: str, *, evaluation_retention_days: float | None) -> Domain:
        """Change the deadline of the site's evaluation set, or remove it with None.

        A set that is past it is deleted, but not while its upload is retained or a job needs it.
        """
        options = {"evaluation_retention_days": evaluation_retention_days}
        return cast(Domain, self._api.call("PATCH", route("domains", name), json=options))

    def delete_domain(self, name: str) -> Job:
        return self._api.start("DELETE", route("domains", name))

    def memory(self, name: str, *, version: int | None = None) -> Iterator[MemoryItem]:
        return self._api.pages(route("domains", name, "memory"), version=version)

    def privacy(self, name: str, *, version: int | None = None) -> Privacy:
        """The privacy report on the site's memory."""
        page = self._api.call("GET", route("domains", name, "memory"), params=given(version=version, limit=1))
        return cast(Privacy, page["privacy"])

    def save_privacy_report(self, name: str, path: Location, *, version: int | None = None) -> Path:
        """As one HTML page, with what the site holds and for how long."""
        return self._api.download(route("domains", name, "privacy-report"), Path(path), version=version)

    def memory_image(self, item: MemoryItem) -> bytes:
        with self._api.open("GET", item["image_url"]) as response:
            return response.read()

    def links(self, name: str, *, unanswered: bool = False, reason: str | None = None) -> Iterator[Link]:
        """The pairs of the site's tracks to review, in the order to answer them."""
        return self._api.pages(route("domains", name, "links"), unanswered=unanswered, reason=reason)

    def link_summary(self, name: str) -> LinkSummary:
        page = self._api.call("GET", route("domains", name, "links"), params={"limit": 1})
        return cast(LinkSummary, page["summary"])

    def link_images(self, track: LinkedTrack) -> Iterator[bytes]:
        for url in track["image_urls"]:
            with self._api.open("GET", url) as response:
                yield response.read()

    def answer_link(self, name: str, link: int, answer: Answer | None) -> AnsweredLink:
        """The answer binds the next update of the retained upload. None takes it back."""
        path = route("domains", name, "links", link, "answer")
        if answer is None:
            return cast(AnsweredLink, self._api.call("DELETE", path))
        return cast(AnsweredLink, self._api.call("PUT", path, json={"answer": answer}))


def _query(options: UpdateOptions, path: Location | None) -> dict[str, object]:
    if path is not None and options.get("gallery") is not None:  # before a large archive is read
        raise ReidloopError("Send footage or name a gallery to learn from, not both.")
    chosen = options.get("recipe")
    base, from_file = read_recipe(chosen) if chosen else (None, [])
    assignments = [*from_file, *as_assignments(options.get("overrides", {}))]
    is_shared = options.get("defer") or options.get("together")
    if (
        is_shared
        and path
        and not (options.get("layout") or options.get("pattern"))
        and is_only_video(Path(path))
    ):
        options = {**options, "layout": "video"}  # which the service refuses before the video is sent
    return as_text({**options, "recipe": base, "overrides": None, "set": assignments})
