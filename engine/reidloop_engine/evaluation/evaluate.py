"""Scoring an embedder on an evaluation set."""

from collections.abc import Callable

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.data.images import decode
from reidloop_engine.evaluation.metrics import Scores, score
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import embed
from reidloop_engine.runtime import Runtime, memory_limited_by


@memory_limited_by("network.height", "network.width")
def evaluate(
    embedder: Embedder,
    images: ImageSet,
    runtime: Runtime,
    progress: Callable[[float], None] = lambda _: None,
) -> Scores:
    decoded = (decode(images.read(index)) for index in range(len(images)))
    vectors = embed(
        runtime.place(embedder).eval(), decoded, runtime, lambda done: progress(done / len(images))
    )
    queries = [index for index, label in enumerate(images.labels) if label.split == "query"]
    gallery = [index for index, label in enumerate(images.labels) if label.split == "gallery"]
    return score(
        vectors[queries],
        [images.labels[index] for index in queries],
        vectors[gallery],
        [images.labels[index] for index in gallery],
    )
