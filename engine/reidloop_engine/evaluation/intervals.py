"""How far a score could move if other people had been held out.

One person's queries succeed and fail together, so people are resampled and not images. The gallery stays
as it is. People get random weights, and one imagined person joins them, who is as bad as can be for the
lower end and as good for the upper (after Learned-Miller and Thomas, 2019). Without that person, four
people who all score 100 would leave no doubt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot
from typing import NamedTuple

import numpy as np

from reidloop_engine.evaluation.metrics import shortened

DRAWS = 2000
CHUNK_CELLS = 2**20
TAIL = 0.025  # on each side
FEW_PEOPLE = 20  # with fewer, an interval is too wide or too unsure to judge by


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
    random, rows = np.random.default_rng(0), max(1, CHUNK_CELLS // len(people))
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
