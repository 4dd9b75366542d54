"""One method for each route."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path
from types import EllipsisType
from typing import Literal, Self, TypedDict, Unpack, cast

from reidloop.connection import Connection, given, once, route
from reidloop.downloading import Pulled, pull_export, save_export
from reidloop.errors import ApiError, ReidloopError
from reidloop.filters import AnyOf, as_text, filter_fields
from reidloop.packing import OnProgress
from reidloop.people import PeopleMethods
from reidloop.recipe_file import as_assignments, read_recipe
from reidloop.retries import NEVER
from reidloop.scoring import ScoringMethods
from reidloop.sending import Target, send_archive
from reidloop.types import (
    Answer,
    AnsweredLink,
    AuditEntry,
    Candidates,
    Domain,
    Embeddings,
    Erasure,
    ErasurePreview,
    Gallery,
    Holding,
    Item,
    ItemDetails,
    Job,
    Key,
    Link,
    LinkedTrack,
    LinkSummary,
    MemoryItem,
    Model,
    ModelCard,
    NewKey,
    Privacy,
    Pruning,
    Role,
    SearchResult,
    State,
    Transfer,
)
from reidloop.vectors import Vector, VectorMethods, as_base64
from reidloop.waiting import wait_for_job
from reidloop.webhooks import WebhookMethods

Location = str | PathLike[str]
Image = Location | bytes


class UpdateOptions(TypedDict, total=False):
    recipe: Location | None  # a name, or a .toml or .json file
    overrides: Mapping[str, object]  # recipe fields, such as {"train.steps": 500}
    layout: str | None
    pattern: str | None  # such as "{camera}/{person}/*"
    unknown_id: str | None  # the person id that means unknown, such as "-1"
    train: bool
    fresh: bool
    promote: bool  # False holds the new version, whatever the gate says
    defer: bool  # only ingest it now, for a later update that names this site in `together`
    together: Sequence[str]
    keep_evaluation_set: bool | None
    evaluation_retention_days: float | None  # delete the evaluation set this long after its upload arrived


class AuditFilters(TypedDict, total=False):
    domain: str | None
    gallery: str | None
    outcome: str | None  # as in an entry, or "not_ok" for all but "ok"
    since: datetime | None
    before: datetime | None


class Client(PeopleMethods, ScoringMethods, VectorMethods, WebhookMethods):
    """`url` and `api_key` default to REIDLOOP_URL and REIDLOOP_API_KEY, and then to the local service's."""

    def __init__(self, url: str | None = None, api_key: str | None = None, *, timeout: float = 300) -> None:
        self._api = Connection(url, api_key, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._api.http.close()

    def upload(
        self,
        path: Location,
        name: str,
        *,
        on_progress: OnProgress | None = None,
        idempotency_key: str | None = None,
        **options: Unpack[UpdateOptions],
    ) -> Job:
        """Send a new site's folder or archive."""
        target = Target(route("domains"), {"domain": name}, {"name": name, **_query(options)})
        return send_archive(self._api, target, path, on_progress, idempotency_key)

    def update(
        self,
        name: str,
        path: Location | None = None,
        *,
        on_progress: OnProgress | None = None,
        idempotency_key: str | None = None,
        **options: Unpack[UpdateOptions],
    ) -> Job:
        """Send new footage of a known site or, with no path, train on its retained upload."""
        target = Target(route("domains", name, "updates"), {"domain": name}, _query(options))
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

    def delete_domain(self, name: str) -> Job:
        return self._start("DELETE", route("domains", name))

    def memory(self, name: str, *, version: int | None = None) -> Iterator[MemoryItem]:
        return self._api.pages(route("domains", name, "memory"), version=version)

    def privacy(self, name: str, *, version: int | None = None) -> Privacy:
        """The audit of the site's memory."""
        page = self._api.call("GET", route("domains", name, "memory"), params=given(version=version, limit=1))
        return cast(Privacy, page["privacy"])

    def save_privacy_report(self, name: str, path: Location, *, version: int | None = None) -> Path:
        """As one HTML page, with what the site holds and for how long."""
        return self._api.download(route("domains", name, "privacy-report"), Path(path), version=version)

    def memory_image(self, item: MemoryItem) -> bytes:
        with self._api.open("GET", item["image_url"]) as response:
            return response.read()

    def links(self, name: str, *, unanswered: bool = False) -> Iterator[Link]:
        """A random sample of the model-labelled links between the site's tracks, in the order to answer."""
        return self._api.pages(route("domains", name, "links"), unanswered=unanswered)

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

    def jobs(self, *, state: State | None = None) -> Iterator[Job]:
        """Newest first."""
        return self._api.pages(route("jobs"), state=state)

    def job(self, job_id: str) -> Job:
        return cast(Job, self._api.call("GET", route("jobs", job_id)))

    def cancel(self, job_id: str) -> Job:
        return cast(Job, self._api.call("POST", route("jobs", job_id, "cancel")))

    def retry(self, job_id: str) -> Job:
        return cast(Job, self._api.call("POST", route("jobs", job_id, "retry")))

    def wait(
        self,
        job: Job | str,
        *,
        timeout: float | None = None,
        interval: float = 0.5,
        on_progress: Callable[[Job], None] | None = None,
        on_outage: Callable[[ReidloopError], None] | None = None,
    ) -> Job:
        """Poll until the job succeeds. Raises JobFailedError, or TimeoutError while the job goes on.

        If the service goes away, it asks again until `timeout`, or else for ten minutes.
        """
        return wait_for_job(self._api, job, timeout, interval, on_progress, on_outage)

    def models(self) -> Iterator[Model]:
        """Newest first."""
        return self._api.pages(route("models"))

    def model(self, version: int | None = None) -> Model:
        """By default the live one."""
        return cast(Model, self._api.call("GET", route("models", "current" if version is None else version)))

    def model_card(self, version: int) -> ModelCard:
        return cast(ModelCard, self._api.call("GET", route("models", version, "card")))

    def bring_model(self, path: Location, *, format: str = "safetensors") -> Job:
        """A reidloop export, or a ResNet-50 of `torchreid` or `fast-reid`. It becomes a held version."""
        with Path(path).open("rb") as file:
            return self._start(
                "POST", route("models"), params={"format": format}, content=file, retries=NEVER
            )

    def promote(self, version: int) -> Job:
        """Promotion and rollback alike."""
        return self._start("POST", route("models", version, "promote"))

    def prune(
        self, versions: Sequence[int] | None = None, *, keep: int = 3, dry_run: bool = False
    ) -> Pruning:
        """Delete the weights of these versions or else of all that nothing needs, but the newest `keep`."""
        fields = given(versions=versions and [*versions], keep=keep, dry_run=dry_run)
        return cast(Pruning, self._api.call("POST", route("models", "prune"), json=fields))

    def export(
        self,
        version: int | Literal["current"],
        path: Location,
        *,
        format: str = "safetensors",
        input: str | None = None,
    ) -> Path:
        """`format="onnx"` with `input="nchw"` is for trackers, and `"deepstream"` gives their settings."""
        query = given(format=format, input=input)
        save_export(self._api, route("models", version, "export"), query, Path(path))
        return Path(path)

    def pull_model(self, path: Location, *, format: str = "onnx", input: str | None = None) -> Pulled:
        """Make the file the live version's export. If it is that already, nothing is downloaded."""
        query = given(format=format, input=input)
        return pull_export(self._api, route("models", "current", "export"), query, Path(path))

    def embed(self, images: Image | Sequence[Image]) -> Embeddings:
        return cast(Embeddings, self._api.call("POST", route("embeddings"), files=_files("images", images)))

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
        return self._start("DELETE", route("galleries", name))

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
        reply = self._api.call("POST", path, files=_files("images", images), data=fields, headers=headers)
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
        """The kept crop, as it was enrolled."""
        with self._api.open("GET", route("galleries", gallery, "items", item_id, "image")) as response:
            return response.read()

    def delete_item(self, gallery: str, item_id: int) -> Job:
        """An erasure, whose result is the receipt. `erase` takes many items at once."""
        return self._start("DELETE", route("galleries", gallery, "items", item_id))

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
        return cast(SearchResult, self._api.call("POST", path, files=_files("image", images), data=fields))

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
        return self._start(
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
    ) -> Candidates:
        """Whom these photos of one person may show. Nothing is erased, and the photos are not kept."""
        path, fields = (
            route("erasures", "candidates"),
            given(domain=domain, gallery=gallery, k=k, pictures=pictures or None),
        )
        return cast(Candidates, self._api.call("POST", path, files=_files("image", images), data=fields))

    def erasures(self) -> Iterator[Erasure]:
        """Newest first."""
        return self._api.pages(route("erasures"))

    def export_erasures(self, path: Location) -> Path:
        """Save the list, with revoked keys and galleries' options, for `reidloop restore --erasures`."""
        try:
            head = {"format": 2, "restrictions": self._api.call("GET", route("erasures", "restrictions"))}
        except ApiError as error:
            if error.status not in (403, 404):  # the key is limited to galleries, or the server is older
                raise
            head = {"format": 1}
        Path(path).write_text(json.dumps(head | {"erasures": [*self.erasures()]}))
        return Path(path)

    def inventory(self) -> Iterator[Holding]:
        return self._api.pages(route("inventory"))

    def create_key(
        self,
        name: str,
        role: Role,
        *,
        galleries: Sequence[str] | None = None,
        expires_in_days: float | None = None,
    ) -> NewKey:
        """The reply's `key` is never shown again."""
        fields = given(name=name, role=role, galleries=galleries, expires_in_days=expires_in_days)
        return cast(NewKey, self._api.call("POST", route("keys"), json=fields))

    def keys(self) -> Iterator[Key]:
        return self._api.pages(route("keys"))

    def revoke_key(self, key_id: int) -> Key:
        return cast(Key, self._api.call("DELETE", route("keys", key_id)))

    def sign_in_link(self, *, minutes: int | None = None) -> str:
        """An address that signs one browser in to the dashboard, with this key's rights."""
        link = self._api.call("POST", route("sign-in-links"), params=given(minutes=minutes))
        return f"{self._api.url.rstrip('/')}{link['path']}"

    def audit(
        self, *, action: str | None = None, key_id: int | None = None, **filters: Unpack[AuditFilters]
    ) -> Iterator[AuditEntry]:
        """Newest first."""
        return self._api.pages(route("audit"), action=action, key_id=key_id, **as_text(filters))

    def export_audit(
        self,
        path: Location,
        *,
        action: str | None = None,
        key_id: int | None = None,
        **filters: Unpack[AuditFilters],
    ) -> Path:
        """Save the audit log as CSV."""
        return self._api.download(
            route("audit", "export"), Path(path), action=action, key_id=key_id, **as_text(filters)
        )

    def _start(self, method: str, path: str, **request: object) -> Job:
        return cast(Job, self._api.call(method, path, **request)["job"])


def _query(options: UpdateOptions) -> dict[str, object]:
    chosen = options.get("recipe")
    base, from_file = read_recipe(chosen) if chosen else (None, [])
    assignments = [*from_file, *as_assignments(options.get("overrides", {}))]
    return given(**{**options, "recipe": base, "overrides": None}, set=assignments)


def _files(field: str, images: Image | Sequence[Image]) -> list[tuple[str, tuple[str, bytes]]]:
    return [
        (
            field,
            ("image", image) if isinstance(image, bytes) else (Path(image).name, Path(image).read_bytes()),
        )
        for image in ([images] if isinstance(images, str | bytes | PathLike) else images)
    ]


def _lists(**sequences: Sequence[object] | None) -> dict[str, list[object]]:
    """Without the empty ones. A bare string is one name, and not its letters."""
    return {name: [one] if isinstance(one, str) else [*one] for name, one in sequences.items() if one}
