"""Camera centring, which takes out of the scores what each camera adds to all of its vectors."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from reidloop_engine.search import Ids, Vectors, unit_rows
from reidloop_engine.search.flat import CAMERA, PERSON, UNKNOWN, Filter, Labels, Mask, camera_means
from reidloop_engine.search.index import Block, Candidates, Census, GalleryIndex, Items

DRIFT = 0.05  # the share of items that may come or go before something measured on them is measured again
GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing spreads a run of ids evenly
KEPT_TOGETHER = 32  # items of one person; with more, a few regulars could fill a sample

FEWEST_ITEMS = 100  # with a camera
FEWEST_IN_A_CAMERA = 10  # people; the mean of fewer is mostly of those people
PRIOR_PEOPLE = 10  # a camera's mean starts as so many people at the mean of all, and that one at zero
AVERAGED, FEWEST_AVERAGED = 10_000, 30  # items: of all cameras together, and of each
COPIED_AT_ONCE = 1000  # items; searches take their turn in between
REFERENCES = 200  # of a camera's items, among which each looks for others of its person
Camera = TypeVar("Camera")


# Samples of a gallery that every process draws alike, and noticing when one is out of date.


@dataclass(frozen=True)
class Named(Filter):
    """Of the items that another filter admits, those with a person id."""

    within: Filter = Filter()  # noqa: RUF009

    def admits(self, labels: Labels, among: Mask) -> Mask:
        named: Mask = self.within.admits(labels, among) & (labels[PERSON] != UNKNOWN)
        return named

    def may_admit(self, earliest: int, latest: int) -> bool:
        return self.within.may_admit(earliest, latest)


def draw(ids: Ids, count: int | None = None) -> Ids:
    """The places of the first `count` ids in a shuffle that depends on nothing but the ids."""
    keys = ids.astype(np.uint64) * GOLDEN
    first = np.argpartition(keys, count)[:count] if count and count < len(ids) else np.arange(len(ids))
    return first[np.argsort(keys[first])]


def by_turns(people: Ids) -> Ids:
    """The places of one item of each person, then of a second of each, so that any start has many people."""
    by_person, turns = _turns(people)
    return by_person[np.lexsort((by_person, turns))]


def draw_people(ids: Ids, people: Ids) -> Ids:
    """The places of all ids in a shuffle that keeps a person's items together, as a gallery holds them."""
    by_person, turns = _turns(people)
    leaders = by_person[np.arange(len(ids)) - turns % KEPT_TOGETHER]
    return by_person[draw(ids[leaders])]


def _turns(people: Ids) -> tuple[Ids, Ids]:
    """The places in the order of their people, and for each how many items of its person came before."""
    by_person = np.argsort(people, kind="stable")
    in_order = people[by_person]
    return by_person, np.arange(len(people)) - np.searchsorted(in_order, in_order)


@dataclass(frozen=True)
class Extent:
    """The items that a filter admitted at one moment, without their ids."""

    wanted: Filter
    count: int
    last_id: int

    @classmethod
    def of(cls, wanted: Filter, ids: Ids) -> Self:
        return cls(wanted, len(ids), int(ids.max(initial=0)))

    def still_stands(self, index: GalleryIndex) -> bool:
        """Whether the filter admits nearly the same items now."""
        now = kept = 0
        for block in index.blocks:
            admitted = self.wanted.admits(block.labels, block.alive)
            now += int(np.count_nonzero(admitted))
            kept += int(np.count_nonzero(admitted[: np.searchsorted(block.ids, self.last_id, side="right")]))
        return (now - kept) + abs(self.count - kept) <= DRIFT * self.count


def cameras_to_centre(people: Mapping[Camera, int], items: int) -> list[Camera]:
    """Given each camera's people, with one for each item that has no id, and the items with a camera."""
    cameras = [camera for camera, count in people.items() if count >= FEWEST_IN_A_CAMERA]
    # With one camera there is no difference to take away, and queries from others rank worse for it.
    return cameras if items >= FEWEST_ITEMS and len(cameras) >= 2 else []


class CameraSample:
    """The ids of the items that the means are taken from, and their weights. It holds no vector."""

    def __init__(self, index: GalleryIndex, ids: Ids, labels: Labels, alike: float) -> None:
        by_camera = np.argsort(labels[CAMERA])
        cameras, starts = np.unique(labels[CAMERA][by_camera], return_index=True)
        rows = dict(zip(cameras.tolist(), np.split(by_camera, starts[1:]), strict=False))
        known = {camera: own for camera, own in rows.items() if camera != UNKNOWN}
        self._people = {camera: _count_people(labels[PERSON][own]) for camera, own in known.items()}
        self._centred = cameras_to_centre(self._people, sum(map(len, known.values())))
        drawn, weights = [np.empty(0, np.int64)], [np.empty(0, np.float32)]
        for camera in self._centred:
            own = ids[rows[camera]]
            chosen = own[draw(own, max(FEWEST_AVERAGED, AVERAGED // len(self._centred)))]
            with index.lock:
                items = index.read_held(chosen)
            if items:
                drawn.append(items.ids)
                weights.append(_weights(items, alike))
        self.ids, self._weights = np.concatenate(drawn), np.concatenate(weights)

    def centring(self, index: GalleryIndex) -> "Centring | None":
        """From the items that are still there. It takes the index's lock only to copy some at a time."""
        cameras, parts = np.array(self._centred), []
        for start in range(0, len(self.ids), COPIED_AT_ONCE):
            some = slice(start, start + COPIED_AT_ONCE)
            ids, weights = self.ids[some], self._weights[some]
            with index.lock:
                items = index.read_held(ids)
            if items:
                own = (items.labels[CAMERA] == cameras[:, None]) * weights[np.isin(ids, items.ids)]
                parts.append((own @ items.vectors, own.sum(axis=1)))
        if not parts:
            return None
        sums, people = (np.sum(column, axis=0) for column in zip(*parts, strict=True))
        overall = sums.sum(axis=0) / (people.sum() + PRIOR_PEOPLE)
        means = camera_means(sums, people, overall, PRIOR_PEOPLE)
        return Centring(cameras, np.vstack([means, overall], dtype=np.float32))

    def lacks_a_camera(self, index: GalleryIndex, grown: Collection[int]) -> bool:
        """Whether more cameras can be centred, now that these have new items."""
        people = {**self._people}
        for camera in grown:
            if camera != UNKNOWN and people.get(camera, 0) < FEWEST_IN_A_CAMERA:
                own = (one.labels[PERSON][one.alive & (one.labels[CAMERA] == camera)] for one in index.blocks)
                people[camera] = _count_people(np.concatenate([np.empty(0, np.int64), *own]))
        items = sum(np.count_nonzero(one.alive & (one.labels[CAMERA] != UNKNOWN)) for one in index.blocks)
        return len(cameras_to_centre(people, int(items))) > len(self._centred)


def _count_people(people: Ids) -> int:
    return int(np.count_nonzero(people == UNKNOWN)) + len(np.unique(people[people != UNKNOWN]))


def _weights(items: Items, alike: float) -> Vectors:
    """Each person's items weigh about 1 together, or else a camera's regular would become its mean."""
    some = items.at(slice(REFERENCES))
    people, theirs = items.labels[PERSON][:, None], some.labels[PERSON]
    unnamed = (people == UNKNOWN) | (theirs == UNKNOWN)
    same = np.where(unnamed, items.vectors @ some.vectors.T >= alike, people == theirs)
    np.fill_diagonal(same, False)
    weights: Vectors = 1 / (1 + same.mean(axis=1, dtype=np.float32) * len(items.ids))
    return weights


class Centring:
    """The stored vectors stay as they are. An item of any other camera, or of none, loses the mean of all."""

    def __init__(self, cameras: Ids, means: Vectors) -> None:
        self._cameras, self._means = cameras, means  # digests in order; a row for each, then the mean of all
        self._lengths = WeakKeyDictionary[Block, Vectors]()

    def __call__(self, vectors: Vectors, cameras: Ids) -> Vectors:
        return unit_rows(vectors - self._means[self._places(cameras)])

    def query(self, vector: Vectors, camera: int) -> Vectors:
        """One whose camera is not among the gallery's loses the mean that it is nearest to."""
        centred = vector - self._means
        (place,) = self._places(np.array([camera]))
        return unit_rows(
            centred[place if place < len(self._cameras) else np.vecdot(centred, centred).argmin()]
        )

    def view(self, index: GalleryIndex) -> GalleryIndex:
        """To be searched with a centred query, before the index or a label changes."""
        centred = GalleryIndex()
        centred.blocks = [CentredBlock(block, self) for block in index.blocks]
        return centred

    def forget_lengths(self, ids: Ids) -> None:
        """After these items have gone, or have moved to another camera."""
        for block, lengths in self._lengths.items():
            rows = np.minimum(block.ids.searchsorted(ids), len(block.ids) - 1)
            lengths[rows] = 0

    def rescore(self, block: Block, query: Vectors, found: Candidates) -> Candidates:
        """The cosine of a centred item follows from its plain score, its camera's and its centred length."""
        rows, places = found.rows, self._places(block.labels[CAMERA][found.rows])
        if (lengths := self._lengths.get(block)) is None:
            lengths = self._lengths[block] = np.zeros(len(block.ids), np.float32)
        if (new := lengths[rows] == 0).any():
            centred = block.vectors_at(rows[new]) - self._means[places[new]]
            lengths[rows[new]] = np.sqrt(np.vecdot(centred, centred)).clip(min=1e-3)
        offsets, own = np.vecdot(self._means, query)[places], lengths[rows]
        # What was left out is taken to gain by centring what the candidates do on average.
        ceiling = ((found.ceiling - offsets) / own).mean() if len(rows) else -np.inf
        return Candidates(rows, (found.scores - offsets) / own, float(ceiling))

    def _places(self, cameras: Ids) -> Ids:
        places = np.minimum(self._cameras.searchsorted(cameras), len(self._cameras) - 1)
        return np.where(self._cameras[places] == cameras, places, len(self._cameras))


class CentredBlock(Block):
    """Shares its rows with the block that it shows."""

    def __init__(self, block: Block, centring: Centring) -> None:
        self.ids, self.labels, self.alive = block.ids, block.labels, block.alive
        self._block, self._centring = block, centring

    def census(self) -> Census:
        return self._block.census()

    def vectors_at(self, rows: Ids) -> Vectors:
        return self._centring(self._block.vectors_at(rows), self.labels[CAMERA][rows])

    def candidates(self, query: Vectors, count: int, among: Mask) -> Candidates:
        return self._centring.rescore(self._block, query, self._block.candidates(query, count, among))
