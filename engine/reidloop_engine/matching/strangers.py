"""How high the best score of a search runs for someone who is not enrolled.

An item with a person id is a stranger to the rest of the gallery, once that person's items are left out.
"""

from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

import numpy as np

from reidloop_engine.index import Ids, Vectors
from reidloop_engine.index.gallery import GalleryIndex, Items
from reidloop_engine.index.labels import PERSON, Filter, Labels, Mask
from reidloop_engine.matching.sampling import Extent

SCANNED_WHOLE = 2**23  # numbers in all vectors; so few are compared with many strangers at once
SCANNED_AT_ONCE, SEARCHED_AT_ONCE = 250, 5  # strangers between two looks at the clock
COHORT = 500  # people
TAIL_SHARE, FEWEST_IN_TAIL = 0.1, 10


class Levels(NamedTuple):
    """Where each query's high scores with other people lie. A common look, a track and a camera move them."""

    centre: Vectors
    spread: Vectors


def levels_of(scores: Vectors) -> Levels:
    """From a row for each query, with a score for each person of the cohort."""
    falling, people = -np.sort(-scores), scores.shape[-1]
    # Without the best two, who may be the person sought.
    centre = falling[..., 2 : max(8, people // 10)].mean(axis=-1)
    # Scores end at 1, so the best grows more slowly than the rest spread.
    return Levels(centre, np.sqrt((centre - falling[..., people // 2]).clip(min=1e-6)))


def cohort_of(strangers: Items) -> Items:
    """One mean vector for each person, so that nobody can fill the high scores alone."""
    firsts = np.unique(strangers.labels[PERSON], return_index=True)[1]
    cohort = strangers.at(np.sort(firsts)[:COHORT])
    own = (cohort.labels[PERSON][:, None] == strangers.labels[PERSON]).astype(np.float32)
    return cohort._replace(vectors=own @ strangers.vectors / own.sum(axis=1, keepdims=True))


def height_at(heights: Vectors, rate: float) -> float:
    """What one more stranger passes with that chance. Beyond the highest, their tail is carried on."""
    falling, rank = np.sort(heights)[::-1], rate * (len(heights) + 1)
    if rank >= 1:
        return float(np.interp(rank, np.arange(1, len(falling) + 1), falling))
    tail = falling[: 1 + max(FEWEST_IN_TAIL, int(TAIL_SHARE * len(falling)))]
    return float(falling[0] - (tail[:-1] - tail[-1]).mean() * np.log(rank))


@dataclass(frozen=True)
class _Without(Filter):
    within: Filter = Filter()  # noqa: RUF009
    person: int = 0

    def admits(self, labels: Labels, among: Mask) -> Mask:
        others: Mask = self.within.admits(labels, among) & (labels[PERSON] != self.person)
        return others


class Survey:
    """Each stranger's best score among the items that one filter admits. It goes on where it stopped."""

    def __init__(self, extent: Extent, strangers: int) -> None:
        self.extent, self._done = extent, 0
        self.best = np.full(strangers, -np.inf, np.float32)  # stays so with nobody else to find

    def advance(self, index: GalleryIndex, wanted: Filter, strangers: Items, until: float) -> None:
        """Up to that time on the monotonic clock, but its first step is always taken."""
        if self._is_over(until):
            return
        ids = index.ids_of(wanted)
        if not len(ids):
            return
        whole = index.read(ids) if len(ids) * strangers.vectors.shape[1] <= SCANNED_WHOLE else None
        while not self._is_over(until):
            places = slice(self._done, self._done + (SCANNED_AT_ONCE if whole else SEARCHED_AT_ONCE))
            asking = strangers.at(places)
            self.best[places] = _scan(whole, asking) if whole else _search(index, wanted, asking)
            self._done += len(asking.ids)

    @property
    def is_whole(self) -> bool:
        return self._done == len(self.best)

    def _is_over(self, until: float) -> bool:
        return self.is_whole or (self._done > 0 and monotonic() > until)


def _scan(items: Items, strangers: Items) -> Vectors:
    scores = strangers.vectors @ items.vectors.T
    scores[strangers.labels[PERSON][:, None] == items.labels[PERSON]] = -np.inf
    best: Vectors = scores.max(axis=1)
    return best


def _search(index: GalleryIndex, wanted: Filter, strangers: Items) -> Vectors:
    people: Ids = strangers.labels[PERSON]
    found = (
        index.search(vector, 1, _Without(within=wanted, person=person)).scores.max(initial=-np.inf)
        for vector, person in zip(strangers.vectors, people.tolist(), strict=True)
    )
    return np.fromiter(found, np.float32)
