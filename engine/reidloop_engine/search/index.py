"""One gallery's index, made of exact and compressed blocks of items."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import faiss
import numpy as np
import numpy.typing as npt
import safetensors.numpy

from reidloop_engine.errors import DataError
from reidloop_engine.search.flat import (
    FIRST_TIME,
    LAST_TIME,
    PERSON,
    UNKNOWN,
    Filter,
    Ids,
    Labels,
    Mask,
    Vectors,
    best_rows,
    encode_labels,
)

TRAINING_ROWS = 2048
TRAINING_ROUNDS = 10
PIECE = 4  # dimensions that share four bits
MOST_PIECES = 256  # faiss sums one byte for each in 16 bits

FORMAT = 2  # the first had no last times
SCORED_WHOLE = 1000  # so few rows are scored sooner than the sketch is scanned
MARGIN = 4.0  # standard deviations of the sketch's error

OPEN_ROWS = 2048  # the most that an enrolment copies
SHORTLIST, WIDENING = 200, 4


# One bit for each dimension: enough to shortlist, and a 32nd of the memory that an exact scan reads.


@dataclass(frozen=True)
class Sketch:
    """faiss's product quantizer with fast scan. It visits every row, so no filter can hide a neighbour."""

    index: faiss.IndexPQFastScan

    @classmethod
    def of(cls, vectors: Vectors) -> Self:
        piece = max(PIECE, -(-vectors.shape[1] // MOST_PIECES))
        pieces = -(-vectors.shape[1] // piece)
        index = faiss.IndexPQFastScan(pieces * piece, pieces, 4, faiss.METRIC_INNER_PRODUCT)
        index.pq.cp.niter = TRAINING_ROUNDS
        padded = _padded(vectors, index.d)
        index.train(np.random.default_rng(0).choice(padded, TRAINING_ROWS, replace=False))
        index.add(padded)
        return cls(index)

    @classmethod
    def from_array(cls, array: npt.NDArray[np.uint8]) -> Self:
        index = faiss.deserialize_index(array)
        assert isinstance(index, faiss.IndexPQFastScan)
        return cls(index)

    def to_array(self) -> npt.NDArray[np.uint8]:
        return faiss.serialize_index(self.index)

    def shortlist(self, query: Vectors, count: int, among: Mask) -> tuple[Ids, Vectors]:
        """Rows with their estimated scores, best first."""
        only = None
        if not among.all():
            bitmap = np.packbits(among, bitorder="little")
            only = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bitmap))  # type: ignore[call-arg, arg-type]
        estimates, rows = self.index.search(_padded(query[None], self.index.d), count, params=only)
        found = rows[0] >= 0
        return rows[0][found], estimates[0][found]

    def wipe(self, rows: Ids) -> None:
        packer, codes = self.index.get_CodePacker(), self.index.codes  # type: ignore[attr-defined]
        blocks = faiss.rev_swig_ptr(codes.get(), codes.size()).reshape(-1, packer.block_size)
        blank = np.zeros(packer.code_size, np.uint8)
        for row in rows.tolist():
            # Given all blocks, faiss's wrapper refuses rows past `block_size * nvec`, however many there are.
            block, place = divmod(row, packer.nvec)
            packer.pack_1(blank, place, blocks[block : block + 1])


def _padded(vectors: Vectors, width: int) -> Vectors:
    missing = width - vectors.shape[1]
    return np.pad(vectors, ((0, 0), (0, missing))) if missing else vectors


# Runs of items in the order of their ids: exact ones, and compressed ones that can be stored.


class Candidates(NamedTuple):
    rows: Ids
    scores: Vectors
    ceiling: float = -np.inf  # a row that was left out is unlikely to score higher


class Census(NamedTuple):
    """What every search would otherwise read all of a block's labels for."""

    named: Mask
    timeless: Mask
    earliest: int
    latest: int


class Block(ABC):
    """A removed item keeps its row and its id. All else in the row is overwritten at once."""

    def __init__(self, ids: Ids, labels: Labels) -> None:
        self.ids, self.labels, self.alive = ids, labels, np.ones(len(ids), np.bool_)
        self._census: Census | None = None

    def census(self) -> Census:
        if self._census is None:
            timed = self.alive & (self.labels[FIRST_TIME] != UNKNOWN)
            self._census = Census(
                named=self.alive & (self.labels[PERSON] != UNKNOWN),
                timeless=self.alive & ~timed,
                earliest=int(self.labels[FIRST_TIME].min(initial=-UNKNOWN - 1, where=self.alive)),
                latest=int(self.labels[LAST_TIME].max(initial=UNKNOWN, where=self.alive)),
            )
        return self._census

    def __len__(self) -> int:
        return int(np.count_nonzero(self.alive))

    def remove(self, ids: Ids) -> None:
        rows = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        self.wipe(rows[self.ids[rows] == ids])

    def relabel(self, ids: Ids, labels: Labels) -> None:
        rows = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        own = (self.ids[rows] == ids) & self.alive[rows]
        self.labels[:, rows[own]] = labels[:, own]
        self._census = None if own.any() else self._census

    def wipe(self, rows: Ids) -> None:
        self.alive[rows], self.labels[:, rows] = False, 0
        self._census = None if len(rows) else self._census

    def rows_of(self, ids: Ids) -> Ids:
        """Of those that it holds."""
        rows = np.minimum(self.ids.searchsorted(ids), len(self.ids) - 1)
        held: Ids = rows[(self.ids[rows] == ids) & self.alive[rows]]
        return held

    @abstractmethod
    def vectors_at(self, rows: Ids) -> Vectors:
        """A copy."""

    @abstractmethod
    def candidates(self, query: Vectors, count: int, among: Mask) -> Candidates:
        """The `count` most promising rows of `among`, or all of them."""


class ExactBlock(Block):
    def __init__(self, ids: Ids, labels: Labels, vectors: Vectors) -> None:
        super().__init__(ids, labels)
        self.vectors = np.require(vectors, np.float32, ["C", "W"])

    def joined(self, later: "ExactBlock") -> "ExactBlock":
        return ExactBlock(
            np.concatenate([self.ids[self.alive], later.ids]),
            np.concatenate([self.labels[:, self.alive], later.labels], axis=1),
            np.concatenate([self.vectors[self.alive], later.vectors]),
        )

    def wipe(self, rows: Ids) -> None:
        super().wipe(rows)
        self.vectors[rows] = 0

    def vectors_at(self, rows: Ids) -> Vectors:
        return self.vectors[rows]

    def candidates(self, query: Vectors, count: int, among: Mask) -> Candidates:
        # vecdot stays on this thread, where a matrix product would wake a pool that then spins.
        rows = np.flatnonzero(among)
        if 4 * len(rows) < len(among):
            return Candidates(rows, np.vecdot(self.vectors[rows], query))
        return Candidates(rows, np.vecdot(self.vectors, query)[rows])


class Segment(Block):
    """A byte for each dimension gives the scores, and a sketch says which rows to score."""

    def __init__(
        self, ids: Ids, labels: Labels, codes: npt.NDArray[np.int8], scales: Vectors, sketch: Sketch | None
    ) -> None:
        super().__init__(ids, labels)
        self.codes, self.scales, self.sketch = codes, scales, sketch
        self.lacks_last_times = False

    @classmethod
    def compress(cls, block: ExactBlock) -> Self:
        vectors = block.vectors
        steps = np.maximum(vectors.max(axis=1), -vectors.min(axis=1)).clip(min=1e-30) / np.float32(127)
        scaled = vectors / steps[:, None]
        codes = np.rint(scaled, out=scaled).astype(np.int8)
        # Rounding must not change a vector's length, which would reorder near duplicates.
        scales = np.sqrt(np.vecdot(vectors, vectors) / np.vecdot(scaled, scaled).clip(min=1))
        # Centroids of only a few items would describe those people.
        sketch = Sketch.of(vectors) if len(vectors) >= TRAINING_ROWS else None
        return cls(block.ids, np.ascontiguousarray(block.labels), codes, scales, sketch)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = safetensors.numpy.load(content)
        if (found := arrays["format"].item()) > FORMAT:
            raise DataError(f"The index segment has format {found}. Upgrade reidloop.")
        sketch = Sketch.from_array(arrays["sketch"]) if "sketch" in arrays else None
        labels = (
            np.vstack([arrays["labels"], arrays["labels"][FIRST_TIME]]) if found == 1 else arrays["labels"]
        )
        segment = cls(arrays["ids"], labels, arrays["codes"], arrays["scales"], sketch)
        segment.alive, segment.lacks_last_times = arrays["alive"], found == 1
        return segment

    def to_bytes(self) -> bytes:
        arrays = {name: getattr(self, name) for name in ("ids", "labels", "codes", "scales", "alive")}
        sketch = {"sketch": self.sketch.to_array()} if self.sketch else {}
        return safetensors.numpy.save({"format": np.array([FORMAT]), **arrays, **sketch})

    def wipe(self, rows: Ids) -> None:
        super().wipe(rows)
        self.codes[rows], self.scales[rows] = 0, 0
        if self.sketch:
            self.sketch.wipe(rows)

    def vectors_at(self, rows: Ids) -> Vectors:
        return self.codes[rows] * self.scales[rows, None]

    def candidates(self, query: Vectors, count: int, among: Mask) -> Candidates:
        if self.sketch and np.count_nonzero(among) > max(count, SCORED_WHOLE):
            rows, estimates = self.sketch.shortlist(query, count, among)
            if len(rows) == count:  # faiss leaves out rows whose estimate is the lowest possible
                scores = self._scores(query, rows)
                errors = scores - estimates
                return Candidates(rows, scores, float(estimates[-1] + errors.mean() + MARGIN * errors.std()))
        rows = np.flatnonzero(among)
        return Candidates(rows, self._scores(query, rows))

    def _scores(self, query: Vectors, rows: Ids) -> Vectors:
        scores: Vectors = np.vecdot(self.codes.take(rows, axis=0).astype(np.float32), query)
        return scores * self.scales[rows]


# One gallery's index: blocks that share no item.


class Hits(NamedTuple):
    """Best first."""

    ids: Ids
    scores: Vectors
    people: Ids  # digests

    def at(self, places: Ids) -> "Hits":
        return Hits(self.ids[places], self.scores[places], self.people[places])

    def first_of_each_person(self) -> Ids:
        """Places, in order. An item with no person id is a person of its own."""
        first = self.people == UNKNOWN
        first[np.unique(self.people, return_index=True)[1]] = True
        return np.flatnonzero(first)


class Items(NamedTuple):
    ids: Ids
    labels: Labels
    vectors: Vectors

    def at(self, places: Ids | Mask | slice) -> "Items":
        return Items(self.ids[places], self.labels[:, places], self.vectors[places])


class GalleryIndex:
    """It changes in place, so threads must take turns through its lock."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.lock = threading.RLock()

    def append(self, block: ExactBlock) -> None:
        """Its ids come after all that are here."""
        last = self.blocks[-1] if self.blocks else None
        if isinstance(last, ExactBlock) and len(last.ids) + len(block.ids) <= OPEN_ROWS:
            self.blocks[-1] = last.joined(block)
        else:
            self.blocks.append(block)

    def replace(self, after_id: int, last_id: int, block: Block) -> None:
        """The block stands for all items in that range of ids."""
        kept = []
        for old in self.blocks:
            start, end = np.searchsorted(old.ids, [after_id, last_id], side="right")
            if old.alive[:start].any() or old.alive[end:].any():
                old.wipe(np.arange(start, end))
                kept.append(old)
        self.blocks = sorted(filter(len, [*kept, block]), key=lambda one: int(one.ids[-1]))

    def remove(self, ids: Ids) -> None:
        for block in self.blocks:
            block.remove(ids)
        self.blocks = [*filter(len, self.blocks)]

    def _admitted(self, wanted: Filter) -> Iterator[tuple[Block, Mask]]:
        """It passes over the blocks that lie outside the filter's times."""
        for block in self.blocks:
            if wanted.may_admit(*block.census()[2:]):
                yield block, wanted.admits(block.labels, block.alive)

    def ids_of(self, wanted: Filter) -> Ids:
        return np.concatenate(
            [np.empty(0, np.int64), *(one.ids[among] for one, among in self._admitted(wanted))]
        )

    def count_of(self, wanted: Filter) -> int:
        return self.count_with_named(wanted)[0]

    def count_with_named(self, wanted: Filter) -> tuple[int, int]:
        """The items that the filter admits, and those of them that have a person id."""
        count = named = 0
        for block, among in self._admitted(wanted):
            count += int(np.count_nonzero(among))
            named += int(np.count_nonzero(among & block.census().named))
        return count, named

    def count_timeless(self, wanted: Filter) -> int:
        some = ((one.labels, timeless) for one in self.blocks if (timeless := one.census().timeless).any())
        return sum(int(np.count_nonzero(wanted.admits(*one))) for one in some)

    def labels_of(self, wanted: Filter) -> tuple[Ids, Labels]:
        """The ids that the filter admits, and a copy of their labels."""
        own = (one.labels.compress(wanted.admits(one.labels, one.alive), axis=1) for one in self.blocks)
        return self.ids_of(wanted), np.concatenate([encode_labels([]), *own], axis=1)

    def admits(self, ids: Ids, wanted: Filter) -> Mask:
        """For each id, whether the item is here and the filter admits it."""
        admitted = np.zeros(len(ids), np.bool_)
        for block in self.blocks:
            within = np.flatnonzero((ids >= block.ids[0]) & (ids <= block.ids[-1]))
            rows = np.searchsorted(block.ids, ids[within])
            held = (block.ids[rows] == ids[within]) & block.alive[rows]
            admitted[within] |= wanted.admits(block.labels.take(rows, axis=1), held)
        return admitted

    def read_held(self, ids: Ids) -> Items | None:
        """A copy of those of the items that are still here, in the order given. None if none is."""
        if not len(ids):
            return None
        lowest, highest = ids.min(), ids.max()
        near = (block for block in self.blocks if block.ids[0] <= highest and block.ids[-1] >= lowest)
        if not (held := [(block, rows) for block in near if len(rows := block.rows_of(ids))]):
            return None
        if len(held) == 1:
            block, rows = held[0]
            return Items(block.ids[rows], block.labels[:, rows], block.vectors_at(rows))
        found = Items(
            np.concatenate([block.ids[rows] for block, rows in held]),
            np.concatenate([block.labels[:, rows] for block, rows in held], axis=1),
            np.concatenate([block.vectors_at(rows) for block, rows in held]),
        )
        by_id = np.argsort(found.ids)
        return found.at(by_id[np.searchsorted(found.ids, ids[np.isin(ids, found.ids)], sorter=by_id)])

    def read(self, ids: Ids) -> Items:
        """It must hold them all, and there must be one at least."""
        items = self.read_held(ids)
        assert items is not None
        return items

    def search(self, query: Vectors, k: int, wanted: Filter, people: int = 0) -> Hits:
        """The best `k` items that the filter admits, and more until they show that many `people`."""
        count = max(k, WIDENING * people)
        while True:
            hits = self._best(query, count, wanted)
            if not people or len(hits.ids) < count or len(hits.first_of_each_person()) >= people:
                return hits
            count *= WIDENING

    def _best(self, query: Vectors, k: int, wanted: Filter) -> Hits:
        """A block's shortlist grows for as long as what it left out might reach the best `k` of all."""
        found: dict[Block | None, Hits] = {
            None: Hits(np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, np.int64))
        }
        admitted = {block: among for block, among in self._admitted(wanted) if among.any()}
        doubtful, count = [*admitted], SHORTLIST + 2 * k
        while True:
            ceilings = {}
            for block in doubtful:
                rows, scores, ceilings[block] = block.candidates(query, count, admitted[block])
                found[block] = Hits(block.ids[rows], scores, block.labels[PERSON][rows])
            hits = Hits(*map(np.concatenate, zip(*found.values(), strict=True)))
            best = hits.at(best_rows(hits.ids, hits.scores, k))
            floor = best.scores.min(initial=np.inf)
            doubtful = [block for block in doubtful if ceilings[block] > floor]
            if not doubtful:
                return best
            count *= WIDENING
