"""Scores without what each camera adds to all of its vectors."""

from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from reidloop_engine.index import Ids, Vectors, unit_rows
from reidloop_engine.index.blocks import Block, Candidates
from reidloop_engine.index.gallery import GalleryIndex, Items
from reidloop_engine.index.labels import CAMERA, UNKNOWN, Mask

FEWEST_ITEMS = 100  # with a camera; the mean of fewer is mostly of those people
PRIOR_ITEMS = 10  # a camera's mean starts as so many items at the mean of all


class Centring:
    """The stored vectors stay as they are. An item of no known camera loses the mean of all."""

    def __init__(self, cameras: Ids, means: Vectors) -> None:
        self._cameras, self._means = cameras, means  # digests in order; a row for each, then the mean of all
        self._lengths = WeakKeyDictionary[Block, Vectors]()

    @classmethod
    def of(cls, items: Items) -> Self | None:
        known = items.at(items.labels[CAMERA] != UNKNOWN)
        # With one camera there is no difference to take away, and queries from others rank worse for it.
        if len(known.ids) < FEWEST_ITEMS or len(np.unique(known.labels[CAMERA])) < 2:
            return None
        known, overall = known.at(np.argsort(known.labels[CAMERA])), items.vectors.mean(axis=0)
        cameras, starts, counts = np.unique(known.labels[CAMERA], return_index=True, return_counts=True)
        sums = np.add.reduceat(known.vectors, starts) + PRIOR_ITEMS * overall
        return cls(cameras, np.vstack([sums / (counts[:, None] + PRIOR_ITEMS), overall], dtype=np.float32))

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

    def forget_lengths(self) -> None:
        """After an item has moved to another camera."""
        self._lengths.clear()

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
        places = np.searchsorted(self._cameras, cameras).clip(max=len(self._cameras) - 1)
        return np.where(self._cameras[places] == cameras, places, len(self._cameras))


class CentredBlock(Block):
    """Shares its rows with the block that it shows."""

    def __init__(self, block: Block, centring: Centring) -> None:
        self.ids, self.labels, self.alive = block.ids, block.labels, block.alive
        self._block, self._centring = block, centring

    def vectors_at(self, rows: Ids) -> Vectors:
        return self._centring(self._block.vectors_at(rows), self.labels[CAMERA][rows])

    def candidates(self, query: Vectors, count: int, among: Mask) -> Candidates:
        return self._centring.rescore(self._block, query, self._block.candidates(query, count, among))
