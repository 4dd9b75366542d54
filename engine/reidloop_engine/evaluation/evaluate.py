"""Scoring an embedder on an evaluation set."""

from collections.abc import Callable, Container, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from reidloop_engine.data.image_set import ImageSet, Label
from reidloop_engine.data.images import decode
from reidloop_engine.errors import WeightsError
from reidloop_engine.evaluation.calibration import Calibration, calibrate
from reidloop_engine.evaluation.label_free import calibrate_tracks, score_tracks
from reidloop_engine.evaluation.metrics import Scores, score
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import embed_with_each
from reidloop_engine.runtime import Runtime, memory_limited_by
from reidloop_engine.search import Vectors


def evaluate(
    embedder: Embedder,
    images: ImageSet,
    runtime: Runtime,
    progress: Callable[[float], None] = lambda _: None,
) -> Scores:
    """Held-out tracks give the label-free score in place of mAP."""
    return score_images(images, embed_set(embedder, images, runtime, progress))


def embed_set(
    embedder: Embedder,
    images: ImageSet,
    runtime: Runtime,
    progress: Callable[[float], None] = lambda _: None,
) -> Vectors:
    return embed_set_with_each([embedder], images, runtime, progress)[0]


@memory_limited_by("network.height", "network.width")
def embed_set_with_each(
    embedders: Sequence[Embedder],
    images: ImageSet,
    runtime: Runtime,
    progress: Callable[[float], None] = lambda _: None,
) -> list[Vectors]:
    """Versions of one network share their work."""
    found: list[Vectors] = []

    def on_batch(together: int, done: int) -> None:
        progress((len(found) + together * done / len(images)) / len(embedders))

    for _, (*alike,) in groupby(embedders, lambda one: one.network):
        decoded = (decode(images.read(index)) for index in range(len(images)))
        found += embed_with_each(alike, decoded, runtime, partial(on_batch, len(alike)))
    if not all(np.isfinite(one).all() for one in found):  # nothing ranks above NaN, so it would score 100
        raise WeightsError("The model gives vectors that are not finite, so it cannot be scored or used.")
    return found


def score_images(images: ImageSet, vectors: Vectors, enrolled: Vectors | None = None) -> Scores:
    if images.is_held_out_tracks:
        return score_tracks(images, vectors, vectors if enrolled is None else enrolled)
    return score_set(images.labels, vectors, enrolled)


def calibrate_images(images: ImageSet, vectors: Vectors, trained_on: Container[str]) -> Calibration | None:
    """A given split may test people whom it trains on, and those are too easy to tell apart."""
    if images.is_held_out_tracks:
        return calibrate_tracks(images, vectors)
    rows = [row for row, label in enumerate(images.labels) if label.person_id not in trained_on]
    labels, held_out = images.at(rows).labels, vectors[rows]
    return calibrate(*of_split("query", labels, held_out), *of_split("gallery", labels, held_out))


def score_set(labels: Sequence[Label], vectors: Vectors, enrolled: Vectors | None = None) -> Scores:
    """Both have a row for each label. With `enrolled`, the gallery's rows are taken from there."""
    gallery = vectors if enrolled is None else enrolled
    return score(*of_split("query", labels, vectors), *of_split("gallery", labels, gallery))


def of_split(split: str, labels: Sequence[Label], vectors: Vectors) -> tuple[Vectors, list[Label]]:
    rows = [row for row, label in enumerate(labels) if label.split == split]
    return vectors[rows], [labels[row] for row in rows]
