"""Whether a person can be shown to be in the memory, from photographs that did not go into it."""

from collections.abc import Sequence

import numpy as np

from reidloop_engine.audit.membership import FEWEST_PEOPLE, RESAMPLES
from reidloop_engine.audit.report import Estimate, Presence
from reidloop_engine.index import Vectors


def is_measurable(members: int, others: int) -> bool:
    return min(members, others) >= FEWEST_PEOPLE


def presence(
    memories: Sequence[Vectors], members: Sequence[Vectors], others: Sequence[Vectors], seed: int
) -> Presence:
    """People's photographs against the whole memory. Of several ways to embed that, the best one counts."""
    found = (area(_nearness(members, one), _nearness(others, one), seed) for one in memories)
    return Presence(len(members), len(others), max(found, key=lambda estimate: estimate.value))


def _nearness(people: Sequence[Vectors], memory: Vectors) -> Vectors:
    """Of each person's mean vector to the memory image that is nearest to it."""
    means = np.stack([photographs.mean(0) for photographs in people])
    nearest: Vectors = (means @ memory.T).max(1) / np.linalg.norm(means, axis=1)
    return nearest


def area(members: Vectors, others: Vectors, seed: int) -> Estimate:
    """The AUC is the share of pairs in which the member is nearer. Each group is resampled by itself."""
    wins = (np.sign(members[:, None] - others) + 1) / 2
    random = np.random.default_rng([seed, 11])
    rows, columns = (random.multinomial(n, np.full(n, 1 / n), RESAMPLES) / n for n in wins.shape)
    low, high = np.percentile(((rows @ wins) * columns).sum(1), [2.5, 97.5])
    return Estimate(*(round(float(figure), 3) for figure in (wins.mean(), low, high)))
