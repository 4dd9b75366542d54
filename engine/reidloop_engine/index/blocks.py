"""Runs of items in the order of their ids: exact ones, and compressed ones that can be stored."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np
import numpy.typing as npt
import safetensors.numpy

from reidloop_engine.errors import DataError
from reidloop_engine.index.flat import Ids, Vectors
from reidloop_engine.index.labels import FIRST_TIME, Labels, Mask
from reidloop_engine.index.sketch import TRAINING_ROWS, Sketch

FORMAT = 2  # the first had no last times
SCORED_WHOLE = 1000  # so few rows are scored sooner than the sketch is scanned
MARGIN = 4.0  # standard deviations of the sketch's error


class Candidates(NamedTuple):
    rows: Ids
    scores: Vectors
    ceiling: float = -np.inf  # a row that was left out is unlikely to score higher


class Block(ABC):
    """A removed item keeps its row and its id. All else in the row is overwritten at once."""

    def __init__(self, ids: Ids, labels: Labels) -> None:
        self.ids, self.labels, self.alive = ids, labels, np.ones(len(ids), np.bool_)

    def __len__(self) -> int:
        return int(np.count_nonzero(self.alive))

    def remove(self, ids: Ids) -> None:
        rows = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        self.wipe(rows[self.ids[rows] == ids])

    def relabel(self, ids: Ids, labels: Labels) -> None:
        rows = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        own = (self.ids[rows] == ids) & self.alive[rows]
        self.labels[:, rows[own]] = labels[:, own]

    def wipe(self, rows: Ids) -> None:
        self.alive[rows], self.labels[:, rows] = False, 0

    def rows_of(self, ids: Ids) -> Ids:
        """Of those that it holds."""
        rows = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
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
