"""What is certain about a set of tracks, whatever they look like. Tracks are numbered from 0."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from reidloop_engine.linking.similarity import CHUNK_CELLS
from reidloop_engine.search import Ids

Times = npt.NDArray[np.float64]  # [N, 2]: first and last moment on the camera's own clock; NaN if unknown
Pair = tuple[int, int]

MOMENT = 5.0  # seconds, for which someone may be hidden between two of their tracks
NEXT_TRACKS = 8  # that begin within it, at most, are considered
REACH = 1.5  # how far they may have gone meanwhile, in their own heights


class Recorded(NamedTuple):
    """Where each track lies in the footage, for tracks whose times are not their frames."""

    recordings: Ids
    frames: Times
    sources: Ids  # equal for the parts and copies of one tracker's track, which are never beside each other


@dataclass(frozen=True)
class Certainties:
    person_ids: Mapping[int, str] = field(default_factory=dict)  # equal ones are one person, others are two
    same: Sequence[Pair] = ()  # unless that would make one person of two tracks that share a moment
    different: Sequence[Pair] = ()
    recorded: Recorded | None = None
    successions: Sequence[Pair] = ()  # the second began a moment after the first ended, and may be its sequel


def find_successions(clocks: Ids, times: Times, boxes: npt.NDArray[np.float64] | None = None) -> list[Pair]:
    """Finds the tracks that begin where another has just ended, by one camera's clock.

    `boxes` is [N, 2, 4]: each track's first and last left, top, width and height, or NaN.
    """
    pairs: list[Pair] = []
    for clock in np.unique(clocks):
        own = np.flatnonzero((clocks == clock) & ~np.isnan(times[:, 0]))
        own = own[np.argsort(times[own, 0], kind="stable")]
        places = np.searchsorted(times[own, 0], times[own, 1], "right")[:, None] + np.arange(NEXT_TRACKS)
        first, second = own[np.nonzero(places < len(own))[0]], own[places[places < len(own)]]
        fits = times[second, 0] - times[first, 1] <= MOMENT
        if boxes is not None:
            left, found = boxes[first, 1], boxes[second, 0]
            shift = found[:, :2] + found[:, 2:] / 2 - left[:, :2] - left[:, 2:] / 2
            fits &= ~(np.hypot(*shift.T) > REACH * np.maximum(left[:, 3], found[:, 3]))
        pairs += zip(first[fits].tolist(), second[fits].tolist(), strict=True)
    return pairs


def are_beside(cameras: Ids, times: Times, first: Ids, second: Ids) -> npt.NDArray[np.bool_]:
    """For each pair, whether one camera saw both at one moment."""
    began, ended = times.T
    overlap = (began[first] <= ended[second]) & (began[second] <= ended[first])
    beside: npt.NDArray[np.bool_] = overlap & (cameras[first] == cameras[second])
    return beside


class Groups:
    """Tracks joined into people so far. It refuses a join that contradicts what is certain."""

    def __init__(self, cameras: Ids, times: Times, certain: Certainties, firsts: Ids | None = None) -> None:
        """`firsts` has, for each track, the first track of the person whom it belongs to already."""
        self.of_track = np.arange(len(cameras))  # a group has the number of one of its tracks
        self._cameras, self._times, self._recorded = cameras, times, certain.recorded
        self._members = {track: [track] for track in range(len(cameras))}
        self._person_ids = dict(certain.person_ids)
        self._strangers: dict[int, list[int]] = {}
        for one, other in certain.different:
            self._strangers.setdefault(one, []).append(other)
            self._strangers.setdefault(other, []).append(one)
        named: dict[str, int] = {}
        labelled = [(named.setdefault(person, track), track) for track, person in certain.person_ids.items()]
        # A tracker can put two boxes on one person, so a person id outranks a shared frame.
        for pair in (*enumerate([] if firsts is None else firsts.tolist()), *labelled):
            one, other = self.of_track[list(pair)].tolist()
            if one != other and not self._are_told_apart(one, other):
                self._merge(one, other)
        for pair in certain.same:
            self.join(*pair)

    def join(self, first: int, second: int) -> bool:
        """Joins the groups of two tracks if it may, and says whether they are now one."""
        one, other = int(self.of_track[first]), int(self.of_track[second])
        if one == other:
            return True
        if self._are_told_apart(one, other) or self._share_a_moment(one, other):
            return False
        self._merge(one, other)
        return True

    def join_all(self, tracks: Sequence[int]) -> None:
        """Joins each track to the first of the earlier ones that it may join."""
        founders: list[int] = []
        for track in tracks:
            if not any(self.join(founder, track) for founder in founders):
                founders.append(track)

    def are_beside(self, first: Ids, second: Ids) -> npt.NDArray[np.bool_]:
        beside = are_beside(self._cameras, self._times, first, second)
        if self._recorded:
            recordings, frames, sources = self._recorded
            beside |= are_beside(recordings, frames, first, second)
            beside &= sources[first] != sources[second]
        return beside

    def any_beside(self, ours: Ids, theirs: Ids) -> bool:
        """Whether any of our tracks shares a moment with any of theirs."""
        step = 1 + CHUNK_CELLS // len(theirs)
        parts = (ours[start : start + step, None] for start in range(0, len(ours), step))
        return any(self.are_beside(part, theirs).any() for part in parts)

    def _are_told_apart(self, one: int, other: int) -> bool:
        if len({self._person_ids.get(one), self._person_ids.get(other)} - {None}) > 1:
            return True
        return other in self.of_track[self._strangers.get(one, [])]

    def _share_a_moment(self, one: int, other: int) -> bool:
        return self.any_beside(np.array(self._members[one]), np.array(self._members[other]))

    def _merge(self, one: int, other: int) -> None:
        kept, gone = sorted((one, other), key=lambda group: -len(self._members[group]))
        self.of_track[self._members[gone]] = kept
        self._members[kept] += self._members.pop(gone)
        if gone in self._strangers:
            self._strangers.setdefault(kept, []).extend(self._strangers.pop(gone))
        if gone in self._person_ids:
            self._person_ids[kept] = self._person_ids.pop(gone)
