"""Telling from its vectors alone that a camera has changed: which items to compare, and how far they lie."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from reidloop_engine.search import Vectors

DRIFTED, SETTLED = 0.12, 0.08  # A camera is named from the first, and is as it was again under the second.
RIDGE = 0.1  # as a share of one item's squared distance from the mean
MAP_ERROR = 0.1  # what a map adds to the drift of a camera that it was not fitted on
NEAREST_PAIRS = 0.2  # Among a handful of people, this share of all pairs shows one person twice.
ONE_PERSON = 0.4  # Such pairs lie at least this much nearer together than a crowd's nearest.

FEWEST, WINDOW, BASELINE = 50, 100, 300  # items
OF_ONE_PERSON = 5  # items in a sample, so that a regular does not stand for the camera
RECENT_PER_EARLIER = 2  # in each hour of the day
DAY = timedelta(hours=23)  # The same hour of the next day is no part of it.
BULK = timedelta(minutes=2)  # No camera sees a window's people in this time, so they were enrolled later.
BRIEF = timedelta(minutes=30)  # Items that all came within this time are taken to share their light.


# Choosing the items. Light follows the clock, so only those hours of the day count that the baseline has.


class Seen(NamedTuple):
    id: int
    who: str | None  # a person's id, or else a track's
    captured_at: datetime | None
    enrolled_at: datetime

    @property
    def time(self) -> datetime:
        return self.captured_at or self.enrolled_at


class Baseline(NamedTuple):
    """What a camera sent before: a day's items or more, unless they tell no time."""

    items: Sequence[Seen]
    is_timed: bool
    is_whole: bool  # whether the camera had a whole day's items to give

    @classmethod
    def first_of(cls, items: Iterable[Seen], most: int = BASELINE) -> "Baseline":
        """Take a camera's oldest items. It leaves the later two thirds, in case the change is among them."""
        start = [*islice(rest := iter(items), 3 * most)]
        return cls._of(chain(start, rest), max(WINDOW, len(start) // 3))

    @classmethod
    def last_of(cls, newest_first: Iterable[Seen]) -> "Baseline":
        return cls._of(iter(newest_first), BASELINE)

    @classmethod
    def _of(cls, items: Iterator[Seen], least: int) -> "Baseline":
        taken = [*islice(items, least)]
        start = taken[:WINDOW]
        if not any(one.captured_at for one in start) and _span(start) < BULK:
            return cls(taken, is_timed=False, is_whole=len(taken) >= FEWEST)
        if _span(taken) < DAY:
            for one in items:
                if abs(one.time - taken[0].time) >= DAY:
                    break
                taken.append(one)
            else:
                return cls(taken, is_timed=True, is_whole=False)
        return cls(taken, is_timed=True, is_whole=len(taken) >= FEWEST)

    @property
    def is_brief(self) -> bool:
        """Whether it took all that the camera has sent, and that came at about one time."""
        return not self.is_whole and _span(self.items) < BRIEF

    @property
    def last_id(self) -> int:
        return max((one.id for one in self.items), default=0)

    def window(self, newest_first: Iterable[Seen], hours: Collection[int] | None = None) -> list[Seen]:
        """Choose the recent items. An hour at which the baseline has few people gives few of them."""
        room = Counter(self._hour(one) for one in self._varied() for _ in range(RECENT_PER_EARLIER))

        def fitting() -> Iterator[Seen]:
            for one in varied(newest_first, hours):
                room[self._hour(one)] -= 1
                if room[self._hour(one)] >= 0:
                    yield one

        return [*islice(fitting(), WINDOW)]

    def sample(self, window: Sequence[Seen]) -> list[Seen]:
        """Up to half is from the window's hours, and the hours take turns, so that dusk may come earlier."""
        turns, ranked = Counter[int](), []
        for one in self._varied():
            turns[self._hour(one)] += 1
            ranked.append((turns[self._hour(one)], one))
        by_turns = [one for _, one in sorted(ranked, key=lambda pair: pair[0])]
        hours = {self._hour(one) for one in window}
        near = [one for one in by_turns if self._hour(one) in hours][: BASELINE // 2]
        return [*dict.fromkeys(near + by_turns)][:BASELINE]

    def _hour(self, item: Seen) -> int:
        return item.time.hour if self.is_timed else 0

    def _varied(self) -> Iterator[Seen]:
        by_hour: dict[int, list[Seen]] = {}
        for one in self.items:
            by_hour.setdefault(self._hour(one), []).append(one)
        return chain.from_iterable(map(varied, by_hour.values()))


def varied(items: Iterable[Seen], hours: Collection[int] | None = None) -> Iterator[Seen]:
    """Leave out a person's further items, and those of other hours of the day."""
    counts = Counter[str | None]()
    for one in items:
        if hours is None or one.time.hour in hours:
            counts[one.who] += 1
            if one.who is None or counts[one.who] <= OF_ONE_PERSON:
                yield one


def _span(items: Sequence[Seen]) -> timedelta:
    times = [one.time for one in items]
    return max(times) - min(times) if times else timedelta()


# Measuring. Who passes, and whether it is day or night, move vectors in ways that the baseline shows too.
# A change to the camera moves all of them in one way that it does not show.


def measure_drift(baseline: Vectors, recent: Vectors) -> float | None:
    """Return a number from 0 to 1, or None if either side has too few items, or too few people."""
    if min(len(baseline), len(recent)) < FEWEST or _are_few(recent, baseline) or _are_few(baseline, recent):
        return None
    return shift_between(baseline, recent)


def shift_between(first: Vectors, second: Vectors) -> float:
    """Return the smaller of the two ways round, since a crowd is new to a few regulars but not they to it."""
    return max(0.0, min(_unexplained_share(first, second), _unexplained_share(second, first)))


def _are_few(some: Vectors, crowd: Vectors) -> bool:
    """Whether many pairs lie as near as one person's. A large change draws them together by its own size."""
    own, usual = (1 - float(np.quantile(_cosines(one), 1 - NEAREST_PAIRS)) for one in (some, crowd))
    nearer = 1 - own / max(usual, 1e-6)
    return nearer > ONE_PERSON and nearer > _unexplained_share(crowd, some) + ONE_PERSON / 2


def _unexplained_share(known: Vectors, others: Vectors) -> float:
    """Rebuild each of the others from the known by ridge regression, and say how alike the remainders are."""
    mean = known.mean(axis=0, dtype=np.float64)
    centred, offsets = known - mean, others - mean
    gram = centred @ centred.T
    ridge = RIDGE * np.trace(gram) / len(known) + 1e-9
    remainders = offsets - np.linalg.solve(gram + ridge * np.eye(len(known)), centred @ offsets.T).T @ centred
    lengths = np.linalg.norm(remainders, axis=1, keepdims=True).clip(min=1e-6)
    # The median passes over the pairs that show one person twice.
    return float(np.median(_cosines((remainders / lengths).astype(np.float32))))


def _cosines(vectors: Vectors) -> Vectors:
    return (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]
