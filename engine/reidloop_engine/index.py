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
    vectors: Vectors  # [N, D], of unit length

    def extended(self, other: "FlatIndex") -> "FlatIndex":
        return FlatIndex(np.concatenate([self.ids, other.ids]), np.concatenate([self.vectors, other.vectors]))

    def search(self, query: Vectors, k: int, among: Ids | None = None) -> list[tuple[int, float]]:
        """The best `k` ids with their scores, best first."""
        ids, scores = self.ids, self.vectors @ query
        if among is not None:
            allowed = np.isin(ids, among)
            ids, scores = ids[allowed], scores[allowed]
        best = np.argpartition(-scores, k)[:k] if k < len(ids) else np.arange(len(ids))
        best = best[np.lexsort((ids[best], -scores[best]))]
        return list(zip(ids[best].tolist(), scores[best].clip(-1, 1).tolist(), strict=True))


def track_vector(vectors: Vectors) -> Vectors:
    """One query from several images of a person."""
    mean: Vectors = vectors.mean(axis=0)
    return mean / np.float32(max(float(np.linalg.norm(mean)), 1e-12))
