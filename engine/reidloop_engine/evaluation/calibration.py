"""The thresholds at which pairs of two people match at stated rates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from reidloop_engine.data.image_set import Label
from reidloop_engine.evaluation.metrics import CHUNK_CELLS, FALSE_MATCH_RATE, THRESHOLDS
from reidloop_engine.search import Vectors

# Stored calibrations have a threshold for each of these, so the list is part of their format.
RATES = (0.1, *(float(f"{digit}e-{power}") for power in range(2, 7) for digit in (5, 2, 1)))
# The rule of three: with fewer pairs than would give so many, even a count of none does not show the rate.
FEWEST_FALSE_MATCHES = 3
# Where nothing was measured: the default rate's threshold, and the power of the rate that 1 - threshold has.
USUAL_THRESHOLD, USUAL_POWER = 0.7, 0.2


def pairs_needed(rate: float) -> int:
    return round(FEWEST_FALSE_MATCHES / rate)


@dataclass(frozen=True)
class Calibration:
    pairs: int  # of two people, that it was measured on; 0 if it is assumed
    thresholds: list[float]  # for each of RATES, the lowest cosine that at most that share of them reach

    @classmethod
    def through(cls, threshold: float) -> "Calibration":
        """The usual curve that has this threshold at the default rate."""
        gaps = ((1 - threshold) * (rate / FALSE_MATCH_RATE) ** USUAL_POWER for rate in RATES)
        return cls(0, [round(1 - gap, 6) for gap in gaps])

    @property
    def rates(self) -> list[float]:
        """Below one false match in all the pairs, nothing was measured. The default is always on offer."""
        lowest = min(1 / self.pairs, FALSE_MATCH_RATE) if self.pairs else 0
        return [rate for rate in RATES if rate >= lowest]

    def threshold(self, rate: float = FALSE_MATCH_RATE) -> float:
        return self.thresholds[RATES.index(rate)]

    def estimate(self, rate: float) -> float:
        """For any rate. Below the lowest on offer, the threshold goes on rising as it did just above that."""
        depths, thresholds = -np.log(self.rates), self.thresholds[: len(self.rates)]
        slope = (thresholds[-1] - thresholds[-4]) / (depths[-1] - depths[-4])
        return float(
            np.interp(-np.log(rate), depths, thresholds) + slope * max(0, -np.log(rate) - depths[-1])
        )


def calibrate(
    queries: Vectors, query_labels: Sequence[Label], gallery: Vectors, gallery_labels: Sequence[Label]
) -> Calibration | None:
    """None without a pair of two people."""
    people = np.unique([label.person_id for label in (*query_labels, *gallery_labels)], return_inverse=True)[
        1
    ]
    asking, enrolled = people[: len(queries)], people[len(queries) :]
    chunk = max(1, CHUNK_CELLS // max(1, len(gallery)))
    chunks = (slice(start, start + chunk) for start in range(0, len(queries), chunk))
    return calibrate_on((queries[rows] @ gallery.T)[asking[rows, None] != enrolled] for rows in chunks)


def calibrate_on(similarities: Iterable[Vectors]) -> Calibration | None:
    """From those of pairs of two people, a chunk at a time."""
    reaching, pairs = np.zeros(len(THRESHOLDS), np.int64), 0
    for impostors in map(np.sort, similarities):
        reaching += len(impostors) - np.searchsorted(impostors, THRESHOLDS)
        pairs += len(impostors)
    if not pairs:
        return None
    lowest = (THRESHOLDS[reaching <= rate * pairs].min(initial=1) for rate in RATES)
    return Calibration(pairs, [round(float(threshold), 3) for threshold in lowest])


def strictest(sites: Sequence[Calibration]) -> Calibration | None:
    """Thresholds that hold on each site with enough pairs for the default rate, or else on the largest."""
    if not sites:
        return None
    most = max(site.pairs for site in sites)
    enough = min(most, pairs_needed(FALSE_MATCH_RATE))
    by_rate = zip(*(site.thresholds for site in sites if site.pairs >= enough), strict=True)
    return Calibration(most, list(map(max, by_rate)))
