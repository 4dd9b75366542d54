"""Exact cosine search, and the labels that filter it."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

Ids = npt.NDArray[np.int64]
Vectors = npt.NDArray[np.float32]

Labels = npt.NDArray[np.int64]  # [4, N]
Mask = npt.NDArray[np.bool_]
AnyOf = str | Sequence[str] | None  # one id or several; an empty one is left out
PERSON, CAMERA, FIRST_TIME, LAST_TIME = range(4)
UNKNOWN = -(2**63)
EPOCH, MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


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


def camera_means(sums: Vectors, counts: npt.NDArray[Any], overall: Vectors, prior: float) -> Vectors:
    """Returns the mean vector that centring takes from each camera, given its weighted sum and its count.

    Each starts as `prior` vectors at `overall`, since the mean of a few is mostly of those people.
    """
    means: Vectors = ((sums + prior * overall) / (counts[:, None] + prior)).astype(np.float32)
    return means


def track_vector(vectors: Vectors) -> Vectors:
    """One query from several images of a person."""
    return unit_rows(vectors.mean(axis=0))


# Who, where and when, as four integers for each item, so that a filter needs no database.


def encode_labels(items: Iterable[Sequence[Any]]) -> Labels:
    """Each item is a person id, a camera, a time and, of a track, its last time. Any may be None."""
    digest = cache(digest_of)
    rows = [(digest(person_id), digest(camera), *_span(*times)) for person_id, camera, *times in items]
    return np.array(rows, np.int64).reshape(-1, 4).T.copy()


@dataclass(frozen=True)
class Filter:
    """A track is in a range of time if any part of it is, and an item with no time is in none.

    A time without a zone is UTC.
    """

    person_id: AnyOf = None
    camera: AnyOf = None
    captured_after: datetime | None = None
    captured_before: datetime | None = None

    def admits(self, labels: Labels, among: Mask) -> Mask:
        for row, wanted in self._digests.items():
            among = among & (labels[row] == wanted[0] if len(wanted) == 1 else np.isin(labels[row], wanted))
        if self.captured_after or self.captured_before:
            among = among & (labels[LAST_TIME] >= self._times[0])
        if self.captured_before:
            among = among & (labels[FIRST_TIME] < self._times[1])
        return among

    def may_admit(self, earliest: int, latest: int) -> bool:
        """Whether it can admit any item of a block whose times lie within these."""
        after, before = self._times
        return not (self.captured_after and latest < after) and not (
            self.captured_before and earliest >= before
        )

    @cached_property
    def _digests(self) -> dict[int, Ids]:
        wanted = {PERSON: listed(self.person_id), CAMERA: listed(self.camera)}
        return {row: np.array([*map(digest_of, ids)], np.int64) for row, ids in wanted.items() if ids}

    @cached_property
    def _times(self) -> tuple[int, int]:
        return max(_microseconds(self.captured_after), UNKNOWN + 1), _microseconds(self.captured_before)


def listed(ids: AnyOf) -> list[str]:
    return [one for one in ([ids] if isinstance(ids, str) else ids or ()) if one]


def digest_of(text: str | None) -> int:
    if not text:
        return UNKNOWN
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def _span(first: datetime | None, last: datetime | None = None) -> tuple[int, int]:
    start = _microseconds(first)
    return start, _microseconds(last) if last else start


def _microseconds(time: datetime | None) -> int:
    if time is None:
        return UNKNOWN
    return ((time if time.tzinfo else time.replace(tzinfo=UTC)) - EPOCH) // MICROSECOND
