"""Joining groups of tracks by the mean margin over their pairs (average linkage), on neighbours alone."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from reidloop_engine.index import Ids
from reidloop_engine.linking.certainties import Groups
from reidloop_engine.linking.margins import Margins

LEAST_MARGIN = -0.02
FLOOR = -0.15  # the margin of a pair that are not neighbours


class Edges(NamedTuple):
    """A weight is the sum of the margins above FLOOR, over the pairs of tracks of two groups."""

    first: Ids
    second: Ids
    weights: npt.NDArray[np.float64]


def join_groups(groups: Groups, tracks: Ids, margins: Margins) -> None:
    """Two are joined when each is the other's best. `margins` numbers the `tracks` that were compared."""
    weights = (margins.values.astype(np.float64) - FLOOR).clip(0)
    edges = Edges(tracks[margins.first], tracks[margins.second], weights)
    weights[groups.are_beside(edges.first, edges.second)] = -np.inf
    while True:
        edges = _between(groups.of_track, edges)
        sizes = np.bincount(groups.of_track[tracks])
        chosen = _mutually_best(edges, FLOOR + edges.weights / (sizes[edges.first] * sizes[edges.second]))
        if not len(chosen):
            return
        for edge in chosen:
            if not groups.join(int(edges.first[edge]), int(edges.second[edge])):
                edges.weights[edge] = -np.inf


def _between(group_of: Ids, edges: Edges) -> Edges:
    ends = np.sort([group_of[edges.first], group_of[edges.second]], axis=0)
    apart = ends[0] != ends[1]
    keys, places = np.unique(ends[0, apart] * len(group_of) + ends[1, apart], return_inverse=True)
    weights = np.bincount(places, edges.weights[apart]).astype(np.float64)
    return Edges(keys // len(group_of), keys % len(group_of), weights)


def _mutually_best(edges: Edges, margins: npt.NDArray[np.float64]) -> Ids:
    good = np.flatnonzero(margins >= LEAST_MARGIN)
    ranked = good[np.argsort(-margins[good], kind="stable")]
    ends = np.stack([edges.first[ranked], edges.second[ranked]], axis=1)
    best_of_some_group = np.unique(ends, return_index=True)[1] // 2
    chosen: Ids = ranked[np.bincount(best_of_some_group, minlength=len(ranked)) == 2]
    return chosen
