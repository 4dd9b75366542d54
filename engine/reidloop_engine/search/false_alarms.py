"""How high the best score of a search runs for someone who is not enrolled.

An item with a person id is a stranger to the items that have other person ids.
"""

from math import ceil
from typing import NamedTuple

import numpy as np

from reidloop_engine.evaluation.calibration import FEWEST_FALSE_MATCHES
from reidloop_engine.search import Ids, Vectors
from reidloop_engine.search.flat import PERSON, Mask
from reidloop_engine.search.index import Items

COHORT = 500  # people
TAIL_SHARE, FEWEST_IN_TAIL = 0.1, 10
NEIGHBOURS = 32  # kept for each stranger
STRANGERS_AT_ONCE = 500  # bounds the memory that a comparison takes
DOUBTFUL_SHARE = 0.25  # of the alarms
GONE = -1  # in place of a removed item's id


class Levels(NamedTuple):
    """Where each query's high scores with other people lie. A common look, a track and a camera move them."""

    centre: Vectors
    spread: Vectors

    def height(self, scores: Vectors) -> Vectors:
        return (scores - self.centre) / self.spread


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
    for row, person in enumerate(cohort.labels[PERSON]):
        cohort.vectors[row] = strangers.vectors[strangers.labels[PERSON] == person].mean(axis=0)
    return cohort


def height_at(heights: Vectors, rate: float) -> float:
    """What one more stranger passes with that chance. Beyond the highest, their tail is carried on."""
    falling, rank = np.sort(heights)[::-1], rate * (len(heights) + 1)
    falling = falling[np.isfinite(falling)]
    if rank >= 1:
        return float(np.interp(rank, np.arange(1, len(falling) + 1), falling))
    tail = falling[: 1 + max(FEWEST_IN_TAIL, int(TAIL_SHARE * len(falling)))]
    return float(falling[0] - (tail[:-1] - tail[-1]).mean() * np.log(rank))


def rate_among(rate: float, share: float) -> float:
    """The rate of alarms among a random share of the items that gives `rate` among all of them."""
    return float(1 - (1 - rate) ** share) if share < 1 else rate


def share_for(rate: float, strangers: int, alarms: float = FEWEST_FALSE_MATCHES) -> float:
    """The share of the items among which the strangers raise that many alarms. It can be more than 1."""
    return alarms / (rate * strangers)


def scores_with_others(strangers: Items, items: Items) -> Vectors:
    """A row for each stranger, with minus infinity for the items of their own person."""
    scores = strangers.vectors @ items.vectors.T
    scores[strangers.labels[PERSON][:, None] == items.labels[PERSON]] = -np.inf
    return scores


class Neighbours(NamedTuple):
    """Each stranger's nearest items of other people. One such table serves every filter."""

    ids: Ids  # rising
    places: Ids  # in `ids`; a row for each stranger
    scores: Vectors  # likewise
    floors: Vectors  # for each stranger, a score that no item left out exceeds

    @classmethod
    def of(cls, strangers: Items, items: Items) -> "Neighbours":
        starts = range(0, len(strangers.ids), STRANGERS_AT_ONCE)
        some = (strangers.at(slice(start, start + STRANGERS_AT_ONCE)) for start in starts)
        parts = (_best(items.ids, scores_with_others(part, items)) for part in some)
        return cls._compact(*map(np.concatenate, zip(*parts, strict=True)))

    def joined(self, other: "Neighbours") -> "Neighbours":
        ids = np.hstack([self.ids[self.places], other.ids[other.places]])
        ids, scores, floors = _best(ids, np.hstack([self.scores, other.scores]))
        return self._compact(ids, scores, np.max([floors, self.floors, other.floors], axis=0))

    def without(self, strangers: Mask, items: Mask) -> "Neighbours":
        """The masks are over the rows and over `ids`."""
        lost = strangers[:, None] | items[self.places]
        floors = np.where(strangers, -np.inf, self.floors)
        return self._replace(scores=np.where(lost, -np.inf, self.scores), floors=floors)

    def heights(self, admitted: Mask, levels: Levels, rate: float) -> Vectors | None:
        """Each stranger's best among the admitted `ids`. None if those are too few to show the rate."""
        heights = levels.height(np.where(admitted[self.places], self.scores, -np.inf).max(axis=1))
        found, alarms = np.isfinite(heights), ceil(rate * (len(heights) + 1))
        if np.count_nonzero(found) <= max(alarms, FEWEST_IN_TAIL):
            return None
        # These might have raised an alarm with an item that was left out.
        doubtful = ~found & (levels.height(self.floors) > height_at(heights, rate))
        return heights if np.count_nonzero(doubtful) <= DOUBTFUL_SHARE * alarms else None

    @classmethod
    def _compact(cls, ids: Ids, scores: Vectors, floors: Vectors) -> "Neighbours":
        distinct, places = np.unique(ids, return_inverse=True)
        return cls(distinct, places.reshape(ids.shape), scores, floors)


def _best(ids: Ids, scores: Vectors) -> tuple[Ids, Vectors, Vectors]:
    """The ids and scores of each row's best columns, and the best score that is left out."""
    ids = np.broadcast_to(ids, scores.shape)
    if scores.shape[1] <= NEIGHBOURS:
        return ids, scores, np.full(len(scores), -np.inf, np.float32)
    rows, columns = np.arange(len(scores)), np.argpartition(scores, -NEIGHBOURS - 1)
    kept = rows[:, None], columns[:, -NEIGHBOURS:]
    return ids[kept], scores[kept], scores[rows, columns[:, -NEIGHBOURS - 1]]
