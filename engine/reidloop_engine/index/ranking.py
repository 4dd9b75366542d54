"""From an index's best items to a search's order."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reidloop_engine.index.flat import Ids, Vectors
from reidloop_engine.index.gallery import GalleryIndex, Hits
from reidloop_engine.index.labels import Filter
from reidloop_engine.index.reranking import DEPTH, k_reciprocal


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
