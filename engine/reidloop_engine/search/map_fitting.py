"""Fitting maps by ridge regression on images that both versions embed, and measuring what they cost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.data.listing import Row
from reidloop_engine.data.splits import cap_evaluation
from reidloop_engine.evaluation.evaluate import embed_set_with_each, score_images
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.runtime import Runtime
from reidloop_engine.search import Vectors
from reidloop_engine.search.maps import MapPair, VectorMap

FITTED_IMAGES = 2000  # of the site, and as many of all memories together
RIDGE = 0.5

MEASURED_IMAGES = 2000  # of each set; their vectors are kept for the next update


def fitting_images(site: ImageSet, memories: Sequence[ImageSet]) -> ImageSet:
    """A seeded draw."""
    drawn: list[tuple[ImageSet, int]] = []
    for sets in ([site], memories):
        pool = [(images, index) for images in sets for index in range(len(images))]
        drawn += (pool[place] for place in np.random.default_rng(0).permutation(len(pool))[:FITTED_IMAGES])
    labels = [images.labels[index] for images, index in drawn]
    return ImageSet(labels, lambda place: drawn[place][0].read(drawn[place][1]))


def fit_maps(
    old: Embedder,
    new: Embedder,
    images: ImageSet,
    runtime: Runtime,
    progress: Callable[[float], None] = lambda _: None,
) -> MapPair:
    before, after = embed_set_with_each([old, new], images, runtime, progress)
    return MapPair(fit_map(before, after), fit_map(after, before))


def fit_map(source: Vectors, target: Vectors) -> VectorMap:
    """Directions that the images do not show pass unchanged, as far as the two embeddings agree."""
    x, y = source.astype(np.float64), target.astype(np.float64)
    agreement = (x * y).sum(1).mean() if x.shape == y.shape else 0
    prior = agreement * np.eye(x.shape[1], y.shape[1])
    centred = x - x.mean(0)
    change = np.linalg.solve(centred.T @ centred + RIDGE * np.eye(x.shape[1]), centred.T @ (y - x @ prior))
    weights = prior + change
    return VectorMap(weights.astype(np.float32), (y.mean(0) - x.mean(0) @ weights).astype(np.float32))


@dataclass(frozen=True)
class MapScores:
    """mAP or the label-free score, all on the same images."""

    old: float
    new: float
    forward: float  # the new version's queries, on the old one's gallery
    backward: float


def measure_maps(maps: MapPair, images: ImageSet, old: Vectors, new: Vectors) -> MapScores:
    return MapScores(
        old=score_images(images, old).map,
        new=score_images(images, new).map,
        forward=score_images(images, new, maps.forward(old)).map,
        backward=score_images(images, old, maps.backward(new)).map,
    )


def rows_to_measure(images: ImageSet) -> list[int]:
    """A small set whole. Of a large one, as many people as fit."""
    if images.is_held_out_tracks:  # ingest holds out no more than that
        return list(range(len(images)))
    rows = [Row(str(index), *label) for index, label in enumerate(images.labels)]
    return sorted(int(row.path) for row in cap_evaluation(rows, MEASURED_IMAGES))
