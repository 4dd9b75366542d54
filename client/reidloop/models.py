"""The client's methods for versions of the model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, cast

from reidloop.connection import Connection, given, route
from reidloop.downloading import Pulled, pull_export, save_export
from reidloop.files import Image, Location, as_parts
from reidloop.retries import NEVER
from reidloop.types import (
    Embeddings,
    Job,
    Model,
    ModelCard,
    PromotionPreview,
    Pruning,
)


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
        return cast(Embeddings, self._api.call("POST", route("embeddings"), files=as_parts("images", images)))
