"""Running an embedder over many images, a batch at a time."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import cast

import numpy as np
import numpy.typing as npt
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from reidloop_engine import pixels
from reidloop_engine.data.images import Pixels
from reidloop_engine.networks.embedder import Embedder, Features
from reidloop_engine.networks.transformer import Transformer, use_plain_attention
from reidloop_engine.recipes.schema import NetworkRecipe
from reidloop_engine.runtime import Runtime

BATCH_SIZE = 32
IMAGES_FOR_A_CORE = 8  # A larger batch is no faster for each image, and outgrows the processor's cache.


class TorchNetwork:
    is_in_onnx = False

    def __init__(self, embedder: Embedder, runtime: Runtime) -> None:
        self.size, self._embedder, self._runtime = embedder.network, runtime.place(embedder), runtime

    def __call__(self, images: Pixels) -> npt.NDArray[np.float32]:
        batch = self._runtime.pixels(torch.from_numpy(images).permute(0, 3, 1, 2))
        return embed_pixels(self._embedder, batch, self._runtime).cpu().numpy()


def _twin(embedder: Embedder, runtime: Runtime) -> Embedder:
    """Returns a copy that only embeds. Autocast would cast the original's weights again for every batch."""
    tensors = (*runtime.place(embedder).parameters(), *embedder.buffers())
    shared: dict[int, torch.Tensor] = {id(one): one for one in tensors}
    for layer in embedder.modules():
        if runtime.bfloat16 and isinstance(layer, nn.Linear | nn.Conv2d):
            shared |= {id(one): nn.Parameter(one.detach().bfloat16()) for one in layer.parameters()}
    twin = copy.deepcopy(embedder, shared).eval()
    if runtime.device.type == "cpu" and runtime.bfloat16:
        use_plain_attention(twin)
    return twin


def features(embedder: Embedder, images: Iterable[Image.Image], runtime: Runtime) -> Iterator[Features]:
    twin = _twin(embedder, runtime)
    for batch in _batches(images, embedder.network, runtime):
        with torch.no_grad(), runtime.autocast():
            result = twin(batch)
        yield result


def _batches(images: Iterable[Image.Image], size: NetworkRecipe, runtime: Runtime) -> Iterator[torch.Tensor]:
    # Each image shrinks as it is decoded, so a batch of large ones is never held whole.
    shrunk = (pixels.stack([image], size) for image in images)
    while batch := list(islice(shrunk, BATCH_SIZE)):
        yield runtime.pixels(torch.cat(batch))


def embed_pixels(embedder: Embedder, batch: torch.Tensor, runtime: Runtime) -> torch.Tensor:
    """Unit vectors for images that are on the device already."""
    with torch.no_grad(), runtime.autocast():
        embedding = embedder(batch).embedding
    return functional.normalize(embedding)


def embed(
    embedder: Embedder,
    images: Iterable[Image.Image],
    runtime: Runtime,
    on_batch: Callable[[int], None] = lambda _: None,
) -> npt.NDArray[np.float32]:
    """Unit vectors [N, D]. `on_batch` hears how many images are done."""
    return embed_with_each([embedder], images, runtime, on_batch)[0]


def embed_with_each(
    embedders: Sequence[Embedder],
    images: Iterable[Image.Image],
    runtime: Runtime,
    on_batch: Callable[[int], None] = lambda _: None,
) -> list[npt.NDArray[np.float32]]:
    """The embedders must take images of one size."""
    together, done = Embedders(embedders, runtime), 0
    found = [[np.empty((0, one.dimension), np.float32) for one in embedders]]
    for batch in _batches(images, embedders[0].network, runtime):
        found.append(together(batch))
        on_batch(done := done + len(batch))
    return [np.concatenate(own) for own in zip(*found, strict=True)]


class Embedders:
    """Runs several on the same images. Their first blocks run once for all, as far as they are equal."""

    def __init__(self, embedders: Sequence[Embedder], runtime: Runtime) -> None:
        self._twins, self._runtime = [_twin(one, runtime) for one in embedders], runtime
        for later in self._twins[1:]:
            _share_equal_blocks(self._twins[0], later)

    def __call__(self, images: torch.Tensor) -> list[npt.NDArray[np.float32]]:
        """Returns each one's unit vectors, for images that are on the device already."""
        batches = images.split(batch_size(self._runtime))
        found = [[embed_pixels(twin, batch, self._runtime) for twin in self._twins] for batch in batches]
        return [torch.cat(own).cpu().numpy() for own in zip(*found, strict=True)]


def batch_size(runtime: Runtime) -> int:
    on_cpu = runtime.device.type == "cpu"
    return min(BATCH_SIZE, IMAGES_FOR_A_CORE * torch.get_num_threads()) if on_cpu else BATCH_SIZE


class _Echo(nn.Module):
    """Gives what another network's block gave last."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        block.register_forward_hook(lambda _, __, output: setattr(self, "output", output))

    def forward(self, _: torch.Tensor) -> torch.Tensor:
        return cast(torch.Tensor, self.output)


def _share_equal_blocks(earlier: Embedder, later: Embedder) -> None:
    """A transformer lists its weights in the order of their use. Its last block is not called whole."""
    if earlier.network != later.network or not earlier.network.is_transformer:
        return
    ours, theirs = later.state_dict(), earlier.state_dict()
    equal = set(takewhile(lambda name: torch.equal(ours[name], theirs[name]), ours))
    for number, block in enumerate(earlier.backbone.blocks()[:-1]):
        if equal.issuperset(block.state_dict(prefix=f"backbone.vit.blocks.{number}.")):
            cast(Transformer, later.backbone).vit.blocks[number] = _Echo(block)
