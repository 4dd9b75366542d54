"""Fitting maps by ridge regression, on images that both versions embed."""

from collections.abc import Callable, Sequence

import numpy as np

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.evaluation.evaluate import embed_set
from reidloop_engine.index import Vectors
from reidloop_engine.mapping.maps import MapPair, VectorMap
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.runtime import Runtime

FITTED_IMAGES = 2000  # of the site, and as many of all memories together
RIDGE = 0.5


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
    before = embed_set(old, images, runtime, lambda share: progress(share / 2))
    after = embed_set(new, images, runtime, lambda share: progress((1 + share) / 2))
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
