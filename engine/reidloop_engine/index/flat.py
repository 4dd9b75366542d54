"""Exact cosine search."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

Ids = npt.NDArray[np.int64]
Vectors = npt.NDArray[np.float32]


@dataclass(frozen=True)
class FlatIndex:
    """Immutable, so that searches need no lock."""

    ids: Ids
    vectors: Vectors  # [N, D]

    def extended(self, other: "FlatIndex") -> "FlatIndex":
        return FlatIndex(np.concatenate([self.ids, other.ids]), np.concatenate([self.vectors, other.vectors]))

    def search(self, query: Vectors, k: int, among: Ids | None = None) -> list[tuple[int, float]]:
        """The best `k` ids with their scores, best first."""
        ids, scores = self.ids, self.vectors @ query
        if among is not None:
            allowed = np.isin(ids, among)
            ids, scores = ids[allowed], scores[allowed]
        best = best_rows(ids, scores, k)
        return list(zip(ids[best].tolist(), scores[best].clip(-1, 1).tolist(), strict=True))


def best_rows(ids: Ids, scores: Vectors, k: int) -> Ids:
    """Where the `k` highest scores are, best first. Among equals the lower id wins."""
    floor = np.partition(scores, -k)[-k] if k < len(scores) else -np.inf
    rows = np.flatnonzero(scores >= floor)
    return rows[np.lexsort((ids[rows], -scores[rows]))[:k]]


def unit_rows(vectors: Vectors) -> Vectors:
    unit: Vectors = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)
    return unit


def track_vector(vectors: Vectors) -> Vectors:
    """One query from several images of a person."""
    return unit_rows(vectors.mean(axis=0))
