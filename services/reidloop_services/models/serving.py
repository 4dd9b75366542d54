"""Embedding users' images with a version, in batches, on networks that the process keeps loaded."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
import structlog

from reidloop_engine.data import images
from reidloop_engine.data.images import Pixels, resized
from reidloop_engine.errors import GpuFullError, ImageError
from reidloop_engine.gpu import gpu_works, processor_has_8_bits, processor_threads
from reidloop_engine.networks.tensor_file import StoredModel
from reidloop_engine.recipes.schema import NetworkRecipe
from reidloop_engine.search import Vectors
from reidloop_services.core.context import Context
from reidloop_services.core.errors import InvalidError
from reidloop_services.core.timeouts import OverdueError, current_budget, holding, waiting_for
from reidloop_services.models.graphs import find_graph
from reidloop_services.models.schemas import Embeddings, Photo
from reidloop_services.models.service import open_weights, require_live
from reidloop_services.models.tables import Version

if TYPE_CHECKING:
    from reidloop_engine.networks.embedder import Embedder

MODEL = "the model, which is busy"

MAX_IMAGES = 256
LOADED_VERSIONS = 4
DECODED_AT_ONCE = 2  # for search, and as many for all else. An image may take 300 MB until it is resized
SMALLEST_SLICE, LARGEST_SLICE, SLICES_PER_PASS = 4, 32, 4


class Network(Protocol):
    """An embedder that is ready to serve: it turns images of its own size into unit vectors."""

    size: NetworkRecipe
    is_in_onnx: bool

    def __call__(self, images: Pixels) -> Vectors: ...


# Gathering concurrent requests into passes of a network.


class _Ticket(NamedTuple):
    images: Pixels
    vectors: Future[Vectors]


class Batcher:
    """A pass takes whatever is waiting, so a lone request waits for nobody.

    Each network has a line for small requests and one for the slices of large ones, and search has two more
    of its own. The lines take turns.
    """

    def __init__(self, images_per_pass: int) -> None:
        self._images_per_pass = images_per_pass
        self._lines: OrderedDict[tuple[Network, bool, bool], deque[_Ticket]] = OrderedDict()
        self._lock = threading.Lock()
        self._runner = ThreadPoolExecutor(1, "network")  # one pass already uses every core

    def embed(self, network: Network, images: Pixels, *, is_slice: bool) -> Vectors:
        ticket = self.submit(network, images, is_slice=is_slice)
        with waiting_for(MODEL) as budget:
            if not wait([ticket], budget.statement_seconds).done:
                raise OverdueError(MODEL, budget.statement_seconds or 0)
        if is_slice:
            budget.note_progress()
        return ticket.result()

    def submit(self, network: Network, images: Pixels, *, is_slice: bool) -> Future[Vectors]:
        ticket = _Ticket(images, Future())
        with self._lock:
            self._lines.setdefault((network, is_slice, current_budget().for_search), deque()).append(ticket)
        self._runner.submit(self._take_turn)
        return ticket.vectors

    def _take_turn(self) -> None:
        with self._lock:
            if not self._lines:  # an earlier pass took this turn's ticket along
                return
            name, line = next(iter(self._lines.items()))
            network, is_slice, _ = name
            batch = [line.popleft()]
            room = 0 if is_slice else self._images_per_pass - len(batch[0].images)
            while line and (room := room - len(line[0].images)) >= 0:
                batch.append(line.popleft())
        _run(network, batch)
        with self._lock:
            if line:
                self._lines.move_to_end(name)
            else:
                del self._lines[name]


def _run(network: Network, batch: list[_Ticket]) -> None:
    try:
        vectors = network(np.concatenate([ticket.images for ticket in batch]))
    except Exception as error:
        for ticket in batch:
            ticket.vectors.set_exception(error)
        return
    for ticket in batch:
        own, vectors = np.split(vectors, [len(ticket.images)])
        ticket.vectors.set_result(own)


# The networks that a process holds: those that it used last, and those that it may need next.


@dataclass
class _Slot:
    network: Network | None = None
    filling: threading.Lock = field(default_factory=threading.Lock)


class LoadedNetworks:
    """By the key of their weights. A load holds up only those who ask for that network."""

    def __init__(self, read: Callable[[str], Network], recent: int) -> None:
        self._read, self._recent = read, recent
        self._used: list[str] = []
        self._ahead: Sequence[str] = ()
        self._slots: dict[str, _Slot] = {}
        self._lock = threading.Lock()

    def get(self, key: str) -> Network:
        with self._lock:
            self._note_use(key)
            self._fit_slots()
            slot = self._slots[key]
        return self._filled(slot, key)

    def keep_ready(self, keys: Sequence[str]) -> None:
        """Each is tried once. If that fails, a request for it tries again, and gets the error.

        The first counts as used, so a version that was live stays for a rollback even in an idle process.
        """
        with self._lock:
            if keys:
                self._note_use(keys[0])
            earlier, self._ahead = self._ahead, keys
            self._fit_slots()
            added = {key: self._slots[key] for key in keys if key not in earlier}
        for key, slot in added.items():
            try:
                self._filled(slot, key)
            except Exception as error:
                structlog.get_logger().warning("weights not loaded ahead", key=key, error=repr(error))

    def loaded(self) -> dict[str, Network]:
        with self._lock:
            return {key: slot.network for key, slot in self._slots.items() if slot.network}

    def reload(self, key: str) -> None:
        """Requests use the old network meanwhile. After a failure, the next one tries again."""
        network = None
        try:
            network = self._read(key)
        finally:
            with self._lock:
                if key in self._slots:
                    self._slots[key] = _Slot(network)

    def _note_use(self, key: str) -> None:
        self._used = [*(other for other in self._used if other != key), key][-self._recent :]

    def _fit_slots(self) -> None:
        self._slots = {key: self._slots.get(key) or _Slot() for key in (*self._used, *self._ahead)}

    def _filled(self, slot: _Slot, key: str) -> Network:
        with slot.filling:
            slot.network = slot.network or self._read(key)
            return slot.network


def require_image_count(count: int) -> None:
    if not 0 < count <= MAX_IMAGES:
        raise InvalidError("image_count", f"Send between 1 and {MAX_IMAGES} images in one request.")


def load_version(context: Context, number: int) -> "Embedder":
    from reidloop_engine.networks.embedder import Embedder

    with open_weights(context, number) as file:
        return Embedder.from_bytes(file.read())


def read_version(context: Context, number: int) -> StoredModel:
    with open_weights(context, number) as file:
        return StoredModel(file.read())


def _in_torch(weights: bytes, *, on_gpu: bool) -> Network:
    """Only this loads torch, which would double a process's start and its memory."""
    import torch

    from reidloop_engine.networks.embedder import Embedder
    from reidloop_engine.networks.inference import TorchNetwork
    from reidloop_engine.runtime import Runtime

    runtime = Runtime(torch.device("cuda" if on_gpu else "cpu"), bfloat16=False)
    return TorchNetwork(Embedder.from_bytes(weights), runtime)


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
        self.context = context
        self._networks = LoadedNetworks(self._read, LOADED_VERSIONS)
        self._decoding = {for_search: threading.Semaphore(DECODED_AT_ONCE) for for_search in (True, False)}
        # A slice is as long as a search may have to wait for a large request.
        on_gpu = context.settings.serving_runtime in ("auto", "torch") and _gpu_serves()
        self._in_onnx = not on_gpu and context.settings.serving_runtime != "torch"
        by_cores = min(max(SMALLEST_SLICE, 2 * processor_threads()), LARGEST_SLICE)
        self._slice = LARGEST_SLICE if on_gpu else by_cores
        self._batcher = Batcher(SLICES_PER_PASS * self._slice)
        if not self._in_onnx:  # Later, it would hold up requests.
            import_module("reidloop_engine.networks.inference")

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
            if self._in_onnx and not network.is_in_onnx and find_graph(self.context, network.size):
                self._networks.reload(key)

    def _read(self, weights_key: str) -> Network:
        """Hosts' vectors share galleries, so `auto` rounds only a model in which that hardly shows."""
        weights = self.context.store.get(weights_key)
        if not self._in_onnx:
            return _in_torch(weights, on_gpu=_gpu_serves())
        embedder = StoredModel(weights)
        if (graph := find_graph(self.context, embedder.network)) is None:  # nobody waits for its export
            return _in_torch(weights, on_gpu=False)
        # Imported late: the workers' fork server imports this module, and must start no thread.
        from reidloop_engine.onnx.session import MOST_BLUR, OnnxNetwork

        asked = self.context.settings.serving_runtime
        is_wanted = asked == "onnx-int8" or (asked == "auto" and processor_has_8_bits())
        if is_wanted and embedder.network.is_transformer:  # A ResNet would be no faster.
            rounded = OnnxNetwork(graph, embedder, int8=True)
            if rounded.blur <= MOST_BLUR or asked == "onnx-int8":
                return rounded
            note = "8 bits would blur this model's vectors, so it serves in 32"
            structlog.get_logger().info(note, key=weights_key, blur=round(rounded.blur, 4))
        return OnnxNetwork(graph, embedder)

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
