"""Running an embedder over many images, a batch at a time."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np
import numpy.typing as npt
import torch
from PIL import Image
from torch.nn import functional

from reidloop_engine import pixels
from reidloop_engine.data.images import Pixels
from reidloop_engine.networks.embedder import Embedder, Features
from reidloop_engine.networks.transformer import use_plain_attention
from reidloop_engine.runtime import Runtime

BATCH_SIZE = 32


class TorchNetwork:
    is_in_onnx = False

    def __init__(self, embedder: Embedder, runtime: Runtime) -> None:
        self.size, self._embedder, self._runtime = embedder.network, runtime.place(embedder), runtime

    def __call__(self, images: Pixels) -> npt.NDArray[np.float32]:
        batch = self._runtime.pixels(torch.from_numpy(images).permute(0, 3, 1, 2))
        return embed_pixels(self._embedder, batch, self._runtime).cpu().numpy()


def features(embedder: Embedder, images: Iterable[Image.Image], runtime: Runtime) -> Iterator[Features]:
    """The embedder must be on the runtime's device, in evaluation mode."""
    if runtime.device.type == "cpu" and runtime.bfloat16:
        use_plain_attention(embedder)
    remaining = iter(images)
    for first in remaining:
        # Each image shrinks as it is decoded, so a batch of large ones is never held whole.
        batch = [pixels.stack([first], embedder.network)]
        batch += (pixels.stack([image], embedder.network) for image in islice(remaining, BATCH_SIZE - 1))
        with torch.no_grad(), runtime.autocast():
            result = embedder(runtime.pixels(torch.cat(batch)))
        yield result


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
    vectors, done = [np.empty((0, embedder.dimension), np.float32)], 0
    for batch in features(embedder, images, runtime):
        vectors.append(functional.normalize(batch.embedding).cpu().numpy())
        done += len(batch.embedding)
        on_batch(done)
    return np.concatenate(vectors)
