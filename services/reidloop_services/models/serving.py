"""Embedding users' images with a version."""

import threading
from collections.abc import Sequence

import numpy as np
import structlog
import torch

from reidloop_engine.data import images
from reidloop_engine.errors import GpuFullError, ImageError
from reidloop_engine.gpu import gpu_works
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import Network, Pixels, TorchNetwork, resized
from reidloop_engine.runtime import Runtime
from reidloop_engine.search import Vectors
from reidloop_services.budgets import current_budget, holding
from reidloop_services.context import Context
from reidloop_services.errors import InvalidError
from reidloop_services.models.batching import Batcher
from reidloop_services.models.graphs import Exporter, find_graph
from reidloop_services.models.loading import LoadedNetworks
from reidloop_services.models.photos import Photo
from reidloop_services.models.schemas import Embeddings
from reidloop_services.models.service import open_weights, require_live
from reidloop_services.models.tables import Version

MAX_IMAGES = 256
LOADED_VERSIONS = 4
DECODED_AT_ONCE = 2  # for search, and as many for all else. An image may take 300 MB until it is resized
SMALLEST_SLICE, LARGEST_SLICE, SLICES_PER_PASS = 4, 32, 4


def require_image_count(count: int) -> None:
    if not 0 < count <= MAX_IMAGES:
        raise InvalidError("image_count", f"Send between 1 and {MAX_IMAGES} images in one request.")


def load_version(context: Context, number: int) -> Embedder:
    with open_weights(context, number) as file:
        return Embedder.from_bytes(file.read())


def _gpu_serves() -> bool:
    """Search cannot wait for a full card, as training does."""
    try:
        return gpu_works()
    except GpuFullError:
        structlog.get_logger().warning("the GPU is full, so the CPU serves")
        return False


class ModelServer:
    """Any number of threads may call it."""

    def __init__(self, context: Context) -> None:
        self.context, self.exporter = context, Exporter(context)
        self._networks = LoadedNetworks(self._read, LOADED_VERSIONS)
        self._decoding = {for_search: threading.Semaphore(DECODED_AT_ONCE) for for_search in (True, False)}
        # A slice is as long as a search may have to wait for a large request.
        on_gpu = context.settings.serving_runtime in ("auto", "torch") and _gpu_serves()
        self._in_onnx = not on_gpu and context.settings.serving_runtime != "torch"
        by_cores = min(max(SMALLEST_SLICE, 2 * torch.get_num_threads()), LARGEST_SLICE)
        self._slice = LARGEST_SLICE if on_gpu else by_cores
        self._batcher = Batcher(SLICES_PER_PASS * self._slice)

    def embed(self, version: Version, photos: Sequence[Photo]) -> Vectors:
        require_image_count(len(photos))
        network, vectors = self._networks.get(version.require_weights()), []
        for start in range(0, len(photos), self._slice):
            numbered = enumerate(photos[start : start + self._slice], start + 1)
            batch = np.concatenate([self._pixels(network, number, photo) for number, photo in numbered])
            vectors.append(self._batcher.embed(network, batch, is_slice=len(photos) > self._slice))
        return np.concatenate(vectors)

    def embed_with_live(self, photos: Sequence[Photo]) -> Embeddings:
        with self.context.db.read() as session:
            live = require_live(session)
        return Embeddings(model_version=live.version, embeddings=self.embed(live, photos).tolist())

    def visible_only(self, photo: Photo) -> bytes:
        """The file to keep. Making it may decode the image, so it takes its turn with the others."""
        with holding(self._decoding[False], "other requests' images to be decoded"):
            return images.visible_only(photo.content)

    def load_ahead(self, keys: Sequence[str]) -> None:
        """Called often, it keeps a switch of version from making any request wait."""
        self._networks.keep_ready(keys)
        for key, network in self._networks.loaded().items():
            if self._in_onnx and isinstance(network, TorchNetwork):
                if find_graph(self.context, network.size):
                    self._networks.reload(key)
                else:
                    self.exporter.start(network.size)

    def _read(self, weights_key: str) -> Network:
        """Never in bfloat16, which only some hosts have: their vectors share galleries."""
        embedder = Embedder.from_bytes(self.context.store.get(weights_key))
        if not self._in_onnx:
            return TorchNetwork(embedder, Runtime(torch.device("cuda" if _gpu_serves() else "cpu"), False))
        if (graph := find_graph(self.context, embedder.network)) is None:  # nobody waits for its export
            return TorchNetwork(embedder, Runtime(torch.device("cpu"), bfloat16=False))
        # Imported late: the workers' fork server imports this module, and must start no thread.
        from reidloop_engine.onnx.session import OnnxNetwork

        return OnnxNetwork(graph, embedder, int8=self.context.settings.serving_runtime == "onnx-int8")

    def _pixels(self, network: Network, number: int, photo: Photo) -> Pixels:
        budget = current_budget()
        try:
            with holding(self._decoding[budget.for_search], "other requests' images to be decoded"):
                budget.require_wanted()
                return resized(images.decode(photo.content), network.size)
        except ImageError as error:
            raise ImageError(
                f"Image {number} ({photo.name}) cannot be used: {error}. Send another."
            ) from None
