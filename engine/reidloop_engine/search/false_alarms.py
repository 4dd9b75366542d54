"""How high the best score of a search runs for someone who is not enrolled.

An item with a person id is a stranger to the items that have other person ids.
"""

from math import ceil
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from reidloop_engine.evaluation.calibration import FEWEST_FALSE_MATCHES
from reidloop_engine.search import Ids, Vectors
from reidloop_engine.search.flat import PERSON, Labels, Mask
from reidloop_engine.search.index import Items

COHORT = 500  # people
TAIL_SHARE, FEWEST_IN_TAIL = 0.1, 10
NEIGHBOURS = 32  # kept for each stranger, of the items that are compared at once
MOST_PAIRS, FIRST_READ = 1_000_000, 4096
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
    tail = falling[: 1 + max(FEWEST_IN_TAIL, int(TAIL_SHARE * len(heights)))]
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
    """Pairs of a stranger and a near item of another person, highest first. One list serves every filter.

    A search reads it only until enough strangers have met an item that its filter admits.
    """

    ids: Ids  # of all the items that were compared
    labels: Labels  # a copy of theirs
    held: Mask
    strangers: npt.NDArray[np.int16]  # for each pair
    places: npt.NDArray[np.int32]  # for each pair, in `ids`
    heights: Vectors  # for each pair
    floors: Vectors  # for each stranger, a height that no pair left out exceeds

    @classmethod
    def of(cls, strangers: Items, levels: Levels, items: Items) -> "Neighbours":
        starts = range(0, len(strangers.ids), STRANGERS_AT_ONCE)
        some = (strangers.at(slice(start, start + STRANGERS_AT_ONCE)) for start in starts)
        parts = (_best(scores_with_others(part, items)) for part in some)
        places, scores, floors = map(np.concatenate, zip(*parts, strict=True))
        heights = levels.height(scores.T).T.ravel()
        rows = np.arange(len(scores), dtype=np.int16).repeat(scores.shape[1])
        held = np.ones(len(items.ids), np.bool_)
        found = cls(items.ids, items.labels, held, rows, places.ravel(), heights, levels.height(floors))
        return found._pairs(np.argsort(-heights)[: np.count_nonzero(np.isfinite(heights))])

    def joined(self, later: "Neighbours") -> "Neighbours":
        later = later._replace(places=later.places + np.int32(len(self.ids)))
        columns: list[Any] = list(zip(self, later, strict=True))
        both = Neighbours(*(np.concatenate(pair, axis=-1) for pair in columns))
        order = np.argsort(-both.heights, kind="stable")  # It merges two runs in one pass.
        cut = both.heights[order[MOST_PAIRS]] if len(order) > MOST_PAIRS else -np.inf
        floors = np.maximum(self.floors, later.floors).clip(min=cut)
        return both._pairs(order[:MOST_PAIRS])._replace(floors=floors)

    def without(self, strangers: Mask, ids: Ids) -> "Neighbours":
        lost = np.isin(self.ids, ids)
        if not (lost.any() or strangers.any()):
            return self
        return self._pairs(~(strangers[self.strangers] | lost[self.places]))._replace(
            labels=np.where(lost, 0, self.labels),
            held=self.held & ~lost,
            floors=np.where(strangers, -np.inf, self.floors),
        )

    def highest(self, admitted: Mask, rate: float) -> Vectors | None:
        """Each stranger's best among the admitted `ids`, or minus infinity where it is too low to matter.

        None if the pairs are too few to show the rate.
        """
        heights = np.full(len(self.floors), -np.inf, np.float32)
        rank = rate * (len(heights) + 1)
        enough = max(rank + 1 if rank >= 1 else TAIL_SHARE * len(heights), 2 * FEWEST_IN_TAIL)
        found, start, stop = 0, 0, FIRST_READ
        while found <= enough and start < len(self.heights):
            pairs = start + np.flatnonzero(admitted.take(self.places[start:stop]))
            np.maximum.at(heights, self.strangers[pairs], self.heights[pairs])
            found, start, stop = int(np.count_nonzero(heights > -np.inf)), stop, 3 * stop
        if found <= max(ceil(rank), FEWEST_IN_TAIL):
            return None
        # These might have raised an alarm with an item that was left out.
        height = height_at(heights, rate)
        doubtful = np.count_nonzero((heights < height) & (self.floors > height))
        return heights if doubtful <= DOUBTFUL_SHARE * ceil(rank) else None

    def _pairs(self, kept: Ids | Mask) -> "Neighbours":
        return self._replace(
            strangers=self.strangers[kept], places=self.places[kept], heights=self.heights[kept]
        )


def _best(scores: Vectors) -> tuple[npt.NDArray[np.int32], Vectors, Vectors]:
    """Each row's best columns with their scores, and the best score that is left out."""
    if scores.shape[1] <= NEIGHBOURS:
        columns = np.broadcast_to(np.arange(scores.shape[1], dtype=np.int32), scores.shape)
        return columns, scores, np.full(len(scores), -np.inf, np.float32)
    best = np.argpartition(scores, -NEIGHBOURS - 1)[:, -NEIGHBOURS - 1 :]
    found = np.take_along_axis(scores, best, axis=1)
    return best[:, 1:].astype(np.int32), found[:, 1:], found[:, 0]
