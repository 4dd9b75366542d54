"""The client's methods for versions of the model, their scores and their exports."""

import base64
import hashlib
import logging
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import IO, Literal, TypedDict, cast

import httpx

from reidloop.connection import NEVER, Connection, given, route
from reidloop.errors import ReidloopError
from reidloop.fields import Image, Location, as_parts
from reidloop.types import (
    Comparison,
    Diagnosis,
    Embeddings,
    Job,
    Losses,
    Model,
    ModelCard,
    PromotionPreview,
    Pruning,
    WorstQueries,
)

# Saving an export: checked against its checksum, and put in place only once it is whole.


class Pulled(TypedDict):
    version: int
    path: str
    sha256: str
    changed: bool  # False if the file was current already


def save_export(api: Connection, route: str, query: Mapping[str, str], target: Path) -> None:
    with api.open("GET", route, params=query) as response:
        _save(response, target)


def pull_export(api: Connection, route: str, query: Mapping[str, str], target: Path) -> Pulled:
    """The ETag is the file's own checksum, so nothing is kept beside it, and a damaged file is replaced."""
    sha256, headers = "", {}
    if target.is_file():
        with target.open("rb") as file:
            sha256 = _sha256_of(file)
        headers["If-None-Match"] = f'"{sha256}"'
    with api.open("GET", route, params=query, headers=headers) as response:
        if not {"repr-digest", "reidloop-model-version"} <= response.headers.keys():
            raise ReidloopError(
                "The reply has no checksum or no version. Check REIDLOOP_URL, and what a proxy passes on."
            )
        if changed := response.status_code != HTTPStatus.NOT_MODIFIED:
            sha256 = _save(response, target)
    version = int(response.headers["reidloop-model-version"])
    return Pulled(version=version, path=str(target), sha256=sha256, changed=changed)


def _sha256_of(file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while chunk := file.read(2**20):
        digest.update(chunk)
    return digest.hexdigest()


def _save(response: httpx.Response, target: Path) -> str:
    digest, stated = hashlib.sha256(), response.headers.get("repr-digest")  # a proxy may drop it
    with _replacing(target) as file:
        for chunk in response.iter_bytes():
            digest.update(chunk)
            file.write(chunk)
        if stated and f"sha-256=:{base64.b64encode(digest.digest()).decode()}:" not in stated:
            raise ReidloopError(
                f"The download does not match its checksum, so {target} was not saved. Try again."
            )
    if warning := response.headers.get("reidloop-warning"):
        logging.getLogger("reidloop").warning(warning)
    return digest.hexdigest()


@contextmanager
def _replacing(target: Path) -> Iterator[IO[bytes]]:
    if target.exists() and not target.is_file():  # a pipe, say
        with target.open("wb") as file:
            yield file
        return
    target = target.resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        with draft.open("xb") as file:
            yield file
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


class ModelMethods:
    _api: Connection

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
            return self._api.start(
                "POST", route("models"), params={"format": format}, content=file, retries=NEVER
            )

    def preview_promotion(self, version: int) -> PromotionPreview:
        """The uploads that `promote` would delete, with their links."""
        return cast(PromotionPreview, self._api.call("GET", route("models", version, "promotion")))

    def promote(self, version: int) -> Job:
        """Promotion and rollback alike. It deletes the version's upload, if that is retained."""
        return self._api.start("POST", route("models", version, "promote"))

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
        precision: str | None = None,
    ) -> Path:
        """`format="onnx"` with `input="nchw"` is for trackers, and `"deepstream"` gives their settings.

        `precision="int8"` makes an ONNX file smaller and faster.
        """
        query = given(format=format, input=input, precision=precision)
        save_export(self._api, route("models", version, "export"), query, Path(path))
        return Path(path)

    def pull_model(
        self, path: Location, *, format: str = "onnx", input: str | None = None, precision: str | None = None
    ) -> Pulled:
        """Make the file the live version's export. If it has that network already, nothing is downloaded."""
        query = given(format=format, input=input, precision=precision)
        return pull_export(self._api, route("models", "current", "export"), query, Path(path))

    def embed(self, images: Image | Sequence[Image]) -> Embeddings:
        return cast(Embeddings, self._api.call("POST", route("embeddings"), files=as_parts("images", images)))


class ScoringMethods:
    _api: Connection

    def evaluate(self, version: int, domains: str | Sequence[str] | None = None) -> Job:
        """Score the version on these sites' kept evaluation sets, or on all."""
        body = {} if domains is None else {"domains": [domains] if isinstance(domains, str) else [*domains]}
        return self._api.start("POST", route("models", version, "evaluations"), json=body)

    def compare(self, first: int, second: int) -> Comparison:
        """Each `change` is the second's score less the first's."""
        return cast(Comparison, self._api.call("GET", route("models", first, "comparisons", second)))

    def diagnosis(self, version: int, domain: str) -> Diagnosis:
        """The version's scores on the site, for each pair of cameras."""
        return cast(Diagnosis, self._api.call("GET", _on_site(version, domain)))

    def worst_queries(self, version: int, domain: str, *, pictures: bool = False) -> WorstQueries:
        """With `pictures`, each image comes as a `data:` URL."""
        path = f"{_on_site(version, domain)}/worst-queries"
        return cast(WorstQueries, self._api.call("GET", path, params={"pictures": pictures}))

    def model_losses(self, version: int) -> Losses:
        return cast(Losses, self._api.call("GET", route("models", version, "losses")))

    def job_losses(self, job_id: str) -> Losses:
        """So far, while the job trains."""
        return cast(Losses, self._api.call("GET", route("jobs", job_id, "losses")))


def _on_site(version: int, domain: str) -> str:
    route("domains", domain)  # so that a refusal names the site
    return route("models", version, "evaluations", domain)
