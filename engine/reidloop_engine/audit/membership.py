"""Whether a photograph can be shown to have gone into the memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.metrics import auc, roc_curve

from reidloop_engine.audit.report import Attack, Estimate
from reidloop_engine.index import Vectors

FALSE_POSITIVE_RATE = 0.01
FEWEST_PEOPLE = 20
FEWEST_WITHHELD_FOR_A_RATE = 100  # with fewer, one false positive is more than 1%
RESAMPLES = 200


class Suspicion(NamedTuple):
    """How like the memory each of one person's photographs is. The members come first."""

    scores: Vectors
    members: int


def attack(people: Sequence[Suspicion], seed: int) -> Attack | None:
    """The attacker knows each person's mean score, and so is not misled by who is easy to match."""
    if len(people) < FEWEST_PEOPLE:
        return None
    scores = np.concatenate([one.scores - one.scores.mean() for one in people])
    is_member = np.concatenate([np.arange(len(one.scores)) < one.members for one in people])
    sizes = [len(one.scores) for one in people]

    def figures(draws: np.ndarray) -> tuple[float, float]:
        false, true, _ = roc_curve(
            is_member, scores, sample_weight=draws.repeat(sizes), drop_intermediate=False
        )
        return auc(false, true), 100 * true[false <= FALSE_POSITIVE_RATE].max()

    evenly = np.full(len(people), 1 / len(people))
    resampled = np.random.default_rng([seed, 10]).multinomial(len(people), evenly, RESAMPLES)
    lows, highs = np.percentile([figures(draws) for draws in resampled], [2.5, 97.5], axis=0)
    area, true_positives = (
        Estimate(*(round(float(figure), 3) for figure in estimate))
        for estimate in zip(figures(evenly), lows, highs, strict=True)
    )
    return Attack(area, true_positives if (~is_member).sum() >= FEWEST_WITHHELD_FOR_A_RATE else None)
