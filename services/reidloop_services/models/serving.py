"""Embedding users' images with a version."""

import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from PIL import Image

from reidloop_engine.data import images
from reidloop_engine.errors import ImageError
from reidloop_engine.index import Vectors
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import embed
from reidloop_engine.runtime import Runtime
from reidloop_services.context import Context
from reidloop_services.errors import InvalidError
from reidloop_services.models.schemas import Embeddings
from reidloop_services.models.service import find_version, require_live
from reidloop_services.models.tables import Version

MAX_IMAGES = 256
LOADED_VERSIONS = 4


class Photo(NamedTuple):
    name: str
    content: bytes


def load_version(context: Context, number: int) -> Embedder:
    with context.db.read() as session:
        key = find_version(session, number).require_weights()
    return Embedder.from_bytes(context.store.get(key))


class ModelServer:
    """Holds the versions in use. It always runs in float32, so that vectors from different hosts agree."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._runtime = Runtime.detect("float32")
        self._load = lru_cache(LOADED_VERSIONS)(self._read)
        self._turn = threading.Lock()  # one pass already uses every core

    def _read(self, weights_key: str) -> Embedder:
        return self._runtime.place(Embedder.from_bytes(self.context.store.get(weights_key)))

    def embed(self, version: Version, photos: Sequence[Photo]) -> Vectors:
        if not 0 < len(photos) <= MAX_IMAGES:
            raise InvalidError("image_count", f"Send between 1 and {MAX_IMAGES} images in one request.")
        with self._turn:
            return embed(self._load(version.require_weights()), _decoded(photos), self._runtime)

    def embed_with_live(self, photos: Sequence[Photo]) -> Embeddings:
        with self.context.db.read() as session:
            live = require_live(session)
        return Embeddings(model_version=live.version, embeddings=self.embed(live, photos).tolist())


def _decoded(photos: Sequence[Photo]) -> Iterator[Image.Image]:
    for number, photo in enumerate(photos, 1):
        try:
            yield images.decode(photo.content)
        except ImageError as error:
            raise ImageError(
                f"Image {number} ({photo.name}) cannot be used: {error}. Send another."
            ) from None
