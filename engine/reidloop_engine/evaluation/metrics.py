"""Retrieval metrics by cosine ranking, a chunk of queries at a time, and their confidence intervals."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from reidloop_engine.data.image_set import Label
from reidloop_engine.errors import DataError
from reidloop_engine.search import Vectors

CHUNK_CELLS = 2**24  # 64 MB of similarities at a time
THRESHOLDS = np.linspace(-1, 1, 1001, dtype=np.float32)
FALSE_MATCH_RATE = 0.001

DRAWS = 2000
RESAMPLING_CHUNK_CELLS = 2**20
TAIL = 0.025  # on each side
FEW_PEOPLE = 20  # with fewer, an interval is too wide or too unsure to judge by


def shortened(figure: float, decimals: int = 2) -> float:
    """Drop the further decimals, unless the figure would then read differently with one decimal fewer.

    Tables and the gate print one decimal fewer than replies hold, and 32.651 must not become 32.6 by way
    of 32.65.
    """
    short = round(figure, decimals)
    return short if round(short, decimals - 1) == round(figure, decimals - 1) else figure


@dataclass(frozen=True)
class Scores:
    """In percent, but for the threshold."""

    map: float
    rank1: float
    rank5: float
    rank10: float
    minp: float
    threshold: float  # the lowest cosine that at most FALSE_MATCH_RATE of the pairs of two people reach


def score(
    queries: Vectors, query_labels: Sequence[Label], gallery: Vectors, gallery_labels: Sequence[Label]
) -> Scores:
    """A person's gallery images from the query's camera are left out. Ties count against the query."""
    columns_of = defaultdict(list)
    for column, label in enumerate(gallery_labels):
        if label.person_id:
            columns_of[label.person_id].append(column)
    cameras = np.array([label.camera for label in gallery_labels])
    per_query = []
    impostors_at = np.zeros(len(THRESHOLDS), np.int64)
    impostors = 0
    chunk = max(1, CHUNK_CELLS // max(1, len(gallery)))
    for start in range(0, len(queries), chunk):
        similarities = queries[start : start + chunk] @ gallery.T
        # A threshold that already lets too many pairs through is ruled out, whatever the other queries bring.
        ruled_out = THRESHOLDS[impostors_at > FALSE_MATCH_RATE * len(queries) * len(gallery)]
        floor = ruled_out.max(initial=-2)
        for row, label in zip(similarities, query_labels[start : start + chunk], strict=True):
            own = np.array(columns_of.get(label.person_id, []), np.intp)
            matches = np.sort(row[own[cameras[own] != label.camera]])
            if len(matches):
                row[own] = -np.inf
                others = np.sort(row[row >= min(floor, matches[0])])  # the rest change no figure
                per_query.append(query_scores(matches, others))
                impostors_at += _at_least(others, THRESHOLDS)
                impostors += len(row) - len(own)
    if not per_query:
        raise DataError("No query has a match in the gallery, so nothing can be scored.")
    means = (100 * np.mean(per_query, axis=0)).tolist()
    allowed = THRESHOLDS[impostors_at <= FALSE_MATCH_RATE * impostors]
    threshold = float(allowed[0]) if impostors and len(allowed) else 1.0
    return Scores(means[0], means[1], means[2], means[3], means[4], round(threshold, 3))


def _at_least(ascending: Vectors, values: Vectors) -> npt.NDArray[np.intp]:
    return len(ascending) - np.searchsorted(ascending, values)


def query_scores(matches: Vectors, others: Vectors) -> tuple[float, ...]:
    """Average precision, hits at 1, 5 and 10, and the inverse negative penalty. Both inputs ascend."""
    hits, misses = _at_least(matches, matches), _at_least(others, matches)
    precision = hits / (hits + misses)
    return precision.mean(), misses[-1] < 1, misses[-1] < 5, misses[-1] < 10, precision[0]


# How far a score could move if other people had been held out. One person's queries succeed and fail
# together, so people are resampled and not images. The gallery stays as it is. People get random weights, and
# one imagined person joins them, who is as bad as can be for the lower end and as good for the upper (after
# Learned-Miller and Thomas, 2019). Without that person, four people who all score 100 would leave no doubt.


class Person(NamedTuple):
    """Where there are no ids, a track stands for one."""

    queries: int
    score: float  # their mean, in percent


@dataclass(frozen=True)
class Interval:
    """With 95% confidence."""

    low: float
    high: float
    people: int
    queries: int

    @property
    def too_few(self) -> bool:
        return self.people < FEW_PEOPLE


def score_interval(people: Sequence[Person]) -> Interval:
    return _resampled(people, 0, 100)


def change_interval(before: Sequence[Person], after: Sequence[Person]) -> Interval:
    """Of the same people in the same order, so that how hard each one is cancels out.

    The imagined person changes as much as anyone did. Two equal models thus differ by nothing.
    """
    changes = [Person(old.queries, new.score - old.score) for old, new in zip(before, after, strict=True)]
    largest = max(abs(one.score) for one in changes)
    return _resampled(changes, -largest, largest)


def mean_interval(parts: Sequence[tuple[float, Interval]]) -> Interval:
    """Of the plain mean of figures that come from different people. Each is given with its interval."""
    mean = sum(value for value, _ in parts) / len(parts)
    return Interval(
        shortened(mean - hypot(*(value - one.low for value, one in parts)) / len(parts)),
        shortened(mean + hypot(*(one.high - value for value, one in parts)) / len(parts)),
        sum(one.people for _, one in parts),
        sum(one.queries for _, one in parts),
    )


def _resampled(people: Sequence[Person], worst: float, best: float) -> Interval:
    queries, scores = np.array(people, np.float64).T
    random, rows = np.random.default_rng(0), max(1, RESAMPLING_CHUNK_CELLS // len(people))
    imagined = random.standard_exponential(DRAWS) * queries.mean()
    sums = np.stack([queries * scores, queries], axis=1)
    totals, weights = np.concatenate(
        [
            random.standard_exponential((min(rows, DRAWS - start), len(people))) @ sums
            for start in range(0, DRAWS, rows)
        ]
    ).T
    low, high = (
        shortened(float(np.quantile((totals + imagined * end) / (weights + imagined), share)))
        for end, share in ((worst, TAIL), (best, 1 - TAIL))
    )
    return Interval(low, high, len(people), int(queries.sum()))
