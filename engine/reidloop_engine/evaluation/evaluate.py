"""Scoring an embedder on an evaluation set."""

from collections.abc import Callable, Sequence

from reidloop_engine.data.image_set import ImageSet, Label
from reidloop_engine.data.images import decode
from reidloop_engine.evaluation.metrics import Scores, score
from reidloop_engine.index import Vectors
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import embed
from reidloop_engine.runtime import Runtime, memory_limited_by


def evaluate(
    embedder: Embedder,
    images: ImageSet,
    runtime: Runtime,
    progress: Callable[[float], None] = lambda _: None,
) -> Scores:
    return score_set(images.labels, embed_set(embedder, images, runtime, progress))


@memory_limited_by("network.height", "network.width")
def embed_set(
    embedder: Embedder,
    images: ImageSet,
    runtime: Runtime,
    progress: Callable[[float], None] = lambda _: None,
) -> Vectors:
    decoded = (decode(images.read(index)) for index in range(len(images)))
    return embed(runtime.place(embedder).eval(), decoded, runtime, lambda done: progress(done / len(images)))


def score_set(labels: Sequence[Label], vectors: Vectors, enrolled: Vectors | None = None) -> Scores:
    """Both have a row for each label. With `enrolled`, the gallery's rows are taken from there."""
    gallery = vectors if enrolled is None else enrolled
    return score(*of_split("query", labels, vectors), *of_split("gallery", labels, gallery))


def of_split(split: str, labels: Sequence[Label], vectors: Vectors) -> tuple[Vectors, list[Label]]:
    rows = [row for row, label in enumerate(labels) if label.split == split]
    return vectors[rows], [labels[row] for row in rows]
