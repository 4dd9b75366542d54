"""k-reciprocal re-ranking (Zhong et al., CVPR 2017), of one query's best candidates alone."""

import numpy as np

from reidloop_engine.index.flat import Ids, Vectors
from reidloop_engine.index.labels import Mask

DEPTH = 100  # how many candidates a search re-ranks


def k_reciprocal(
    query: Vectors, candidates: Vectors, k1: int = 10, k2: int = 3, own_share: float = 0.6
) -> Vectors:
    """For each candidate, 1 less its final distance: from 0 to 1, and higher is nearer.

    That distance mixes the candidate's own, by `own_share`, with the Jaccard distance between its
    reciprocal neighbours and the query's. It depends on the other candidates, so no threshold applies.
    The paper's 20, 6 and 0.3 cost several points of mAP where a person has only one or two items.
    """
    points = np.concatenate([query[None], candidates])
    distances = (2 - 2 * _products(points, points)).clip(min=0)  # by inner product, as a search scores
    np.fill_diagonal(distances, 0)
    distances /= distances.max(axis=1, keepdims=True).clip(min=1e-12)
    # Each point is its own nearest, even among copies of it.
    nearest = np.argsort(distances - np.eye(len(points), dtype=np.float32), axis=1, kind="stable")
    weights = np.exp(-distances) * _expanded_neighbours(nearest, k1)
    weights /= weights.sum(axis=1, keepdims=True)
    weights = weights[nearest[:, :k2]].mean(axis=1)  # local query expansion
    shared = np.minimum(weights[0], weights[1:]).sum(axis=1)
    jaccard = 1 - shared / (2 - shared)
    scores: Vectors = 1 - ((1 - own_share) * jaccard + own_share * distances[0, 1:])
    return scores.clip(0, 1)


def _products(left: Vectors, right: Vectors) -> Vectors:
    """Of each row with each. `@` would wake a pool of threads, which then spins beside the network."""
    products: Vectors = np.vecdot(left[:, None], right)
    return products


def _reciprocal_neighbours(nearest: Ids, k: int) -> Mask:
    near = np.zeros(nearest.shape, np.bool_)
    np.put_along_axis(near, nearest[:, : k + 1], True, axis=1)
    return near & near.T


def _expanded_neighbours(nearest: Ids, k: int) -> Mask:
    """A neighbour brings its own closest ones along, if two thirds of them are there already."""
    wide = _reciprocal_neighbours(nearest, k).astype(np.float32)
    close = _reciprocal_neighbours(nearest, round(k / 2)).astype(np.float32)
    agrees = wide * (3 * _products(wide, close) > 2 * close.sum(axis=0))
    expanded: Mask = wide + _products(agrees, close) > 0
    return expanded
