"""Where a person's memory images start: Pr2R's selections (section VII), or a mix of photographs."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch.nn import functional

from reidloop_engine.memory.similarity import likeness
from reidloop_engine.recipes.schema import MemoryRecipe
from reidloop_engine.search import Vectors

FEWEST_MIXED = 4
HEADROOM = 0.03  # the ceiling is checked against the withheld photographs too
SPREADS = (0.04, 0.08, 0.16)  # the last resort averages every shift up to this share of the height


class Start(NamedTuple):
    pixels: torch.Tensor
    sources: list[int]  # the rows of the photographs whose pixels it holds
    stands_for: list[int]  # the rows whose mean embedding it should have
    blurred: bool = False


def kmeans_start(features: Vectors, count: int, seed: int) -> list[int]:
    """The rows nearest to each of `count` k-means centres, or all rows where there are no more."""
    return sorted({ranking[0] for ranking in _rankings(features, count, seed)})


def kcenter_start(features: Vectors, count: int) -> list[int]:
    """Greedy k-center: the row nearest the mean, then each time the one farthest from all chosen."""
    chosen = [int(np.linalg.norm(features - features.mean(0), axis=1).argmin())]
    for _ in range(count - 1):
        chosen.append(int(np.linalg.norm(features[:, None] - features[chosen], axis=2).min(1).argmax()))
    return sorted(set(chosen))


def make_starts(photographs: torch.Tensor, features: Vectors, memory: MemoryRecipe, seed: int) -> list[Start]:
    """From one person's photographs, which come in random order."""
    count = memory.images_per_person
    if memory.start == "mixed":
        rankings = _rankings(features, count, seed)
        return [_mixed_start(photographs, ranking, memory.max_similarity) for ranking in rankings]
    if memory.start == "random":
        rows = list(range(min(count, len(features))))
    else:
        rows = (
            kmeans_start(features, count, seed)
            if memory.start == "kmeans"
            else kcenter_start(features, count)
        )
    nearest = (features @ features[rows].T).argmax(1)
    return [
        Start(photographs[row], [row], sorted({row, *np.flatnonzero(nearest == number).tolist()}))
        for number, row in enumerate(rows)
    ]


def _rankings(features: Vectors, count: int, seed: int) -> list[list[int]]:
    """For each k-means centre, all rows, nearest first."""
    if len(features) <= count:
        distances = np.linalg.norm(features[:, None] - features, axis=2) - np.eye(len(features))
    else:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # identical images just give fewer starts
            distances = KMeans(count, n_init=3, random_state=seed).fit_transform(features)
    rankings: list[list[int]] = distances.T.argsort(1, kind="stable").tolist()
    return rankings


def _mixed_start(photographs: torch.Tensor, ranking: list[int], ceiling: float | None) -> Start:
    """The narrowest mix that is well under the ceiling, or else the widest."""
    for start in _ever_wider_mixes(photographs, ranking):
        if ceiling is None or likeness(start.pixels[None], photographs) <= ceiling - HEADROOM:
            break
    return start


def _ever_wider_mixes(photographs: torch.Tensor, ranking: list[int]) -> Iterator[Start]:
    half = ranking[: -(-len(ranking) // 2)]
    if len(ranking) >= FEWEST_MIXED:
        nearest = ranking[: max(FEWEST_MIXED, len(half))]
        yield Start(photographs[nearest].mean(0), nearest, half)
    # Frames of one track are nearly one photograph, and mixing them hides nothing.
    whole = photographs.mean(0)
    if len(ranking) > FEWEST_MIXED:
        yield Start(whole, ranking, half)
    mirrored = (whole + whole.flip(-1)) / 2
    yield Start(mirrored, ranking, half)
    for share in SPREADS:
        reach = max(1, min(round(share * whole.shape[1]), whole.shape[2] // 2))
        spread = functional.avg_pool2d(mirrored, 2 * reach + 1, 1, reach, count_include_pad=False)
        yield Start(spread, ranking, half, blurred=True)
