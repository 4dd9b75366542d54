"""Putting an index's best items into a search's order, with or without re-ranking."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reidloop_engine.search.flat import Filter, Ids, Mask, Vectors
from reidloop_engine.search.index import GalleryIndex, Hits

DEPTH = 100  # how many candidates a search re-ranks


# k-reciprocal re-ranking (Zhong et al., CVPR 2017), of one query's best candidates alone.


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


class Ranked(NamedTuple):
    item_id: int
    score: float
    rerank_score: float | None


@dataclass(frozen=True)
class Ranking:
    group_by_person: bool = False
    rerank: bool = False

    def shortlist(self, index: GalleryIndex, query: Vectors, k: int, wanted: Filter) -> Hits:
        people = k if self.group_by_person else 0
        return self.narrow(index.search(query, self._depth(k), wanted, people), k)

    def narrow(self, hits: Hits, k: int) -> Hits:
        """Leaves out the hits that cannot be among the best `k` results."""
        if not self.group_by_person:
            return hits
        best = np.arange(len(hits.ids))[: self._depth(k)]
        return hits.at(np.union1d(best, hits.first_of_each_person()[:k]))

    def _depth(self, k: int) -> int:
        return max(k, DEPTH) if self.rerank else k

    def order(self, hits: Hits, query: Vectors, k: int, vectors_of: Callable[[Ids], Vectors]) -> list[Ranked]:
        """The best `k` of a shortlist. Only re-ranking asks for its vectors."""
        reranked: dict[int, float] = {}
        if self.rerank and len(hits.ids):
            scores = k_reciprocal(query, vectors_of(hits.ids))
            reranked = dict(zip(hits.ids.tolist(), scores.tolist(), strict=True))
            hits = hits.at(np.argsort(-scores, kind="stable"))
        if self.group_by_person:
            hits = hits.at(hits.first_of_each_person())
        best = zip(hits.ids[:k].tolist(), hits.scores[:k].clip(-1, 1).tolist(), strict=True)
        return [Ranked(item_id, score, reranked.get(item_id)) for item_id, score in best]
