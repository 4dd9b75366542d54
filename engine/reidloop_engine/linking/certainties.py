"""What is certain about a set of tracks, whatever they look like. Tracks are numbered from 0."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt

from reidloop_engine.index import Ids

Times = npt.NDArray[np.float64]  # [N, 2]: first and last moment on the camera's own clock; NaN if unknown
Pair = tuple[int, int]


@dataclass(frozen=True)
class Certainties:
    person_ids: Mapping[int, str] = field(default_factory=dict)  # equal ones are one person, others are two
    same: Sequence[Pair] = ()
    different: Sequence[Pair] = ()


def are_beside(cameras: Ids, times: Times, first: Ids, second: Ids) -> npt.NDArray[np.bool_]:
    """For each pair, whether one camera saw both at one moment."""
    began, ended = times.T
    overlap = (began[first] <= ended[second]) & (began[second] <= ended[first])
    beside: npt.NDArray[np.bool_] = overlap & (cameras[first] == cameras[second])
    return beside


class Groups:
    """Tracks joined into people so far. It refuses a join that contradicts what is certain."""

    def __init__(self, cameras: Ids, times: Times, certain: Certainties) -> None:
        self.of_track = np.arange(len(cameras))  # a group has the number of one of its tracks
        self._cameras, self._times = cameras, times
        self._members = {track: [track] for track in range(len(cameras))}
        self._person_ids = dict(certain.person_ids)
        self._strangers: dict[int, list[int]] = {}
        for one, other in certain.different:
            self._strangers.setdefault(one, []).append(other)
            self._strangers.setdefault(other, []).append(one)
        firsts: dict[str, int] = {}
        labelled = [(firsts.setdefault(person, track), track) for track, person in certain.person_ids.items()]
        # A tracker can put two boxes on one person, so what a human says outranks a shared frame.
        for pair in (*labelled, *certain.same):
            one, other = self.of_track[list(pair)].tolist()
            if one != other and not self._are_told_apart(one, other):
                self._merge(one, other)

    def join(self, one: int, other: int) -> bool:
        """Whether the two groups could be joined."""
        if self._are_told_apart(one, other) or self._share_a_moment(one, other):
            return False
        self._merge(one, other)
        return True

    def are_beside(self, first: Ids, second: Ids) -> npt.NDArray[np.bool_]:
        return are_beside(self._cameras, self._times, first, second)

    def _are_told_apart(self, one: int, other: int) -> bool:
        if len({self._person_ids.get(one), self._person_ids.get(other)} - {None}) > 1:
            return True
        return other in self.of_track[self._strangers.get(one, [])]

    def _share_a_moment(self, one: int, other: int) -> bool:
        ours, theirs = np.array(self._members[one]), np.array(self._members[other])
        return bool(self.are_beside(ours[:, None], theirs).any())

    def _merge(self, one: int, other: int) -> None:
        kept, gone = sorted((one, other), key=lambda group: -len(self._members[group]))
        self.of_track[self._members[gone]] = kept
        self._members[kept] += self._members.pop(gone)
        if gone in self._strangers:
            self._strangers.setdefault(kept, []).extend(self._strangers.pop(gone))
        if gone in self._person_ids:
            self._person_ids[kept] = self._person_ids.pop(gone)
