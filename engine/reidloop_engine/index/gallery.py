"""One gallery's index: blocks that share no item."""

import threading
from typing import NamedTuple

import numpy as np

from reidloop_engine.index.blocks import Block, ExactBlock
from reidloop_engine.index.flat import Ids, Vectors, best_rows
from reidloop_engine.index.labels import PERSON, UNKNOWN, Filter, Labels, Mask, encode_labels

OPEN_ROWS = 2048  # the most that an enrolment copies
SHORTLIST, WIDENING = 200, 4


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

    def ids_of(self, wanted: Filter) -> Ids:
        admitted = (block.ids[wanted.admits(block.labels, block.alive)] for block in self.blocks)
        return np.concatenate([np.empty(0, np.int64), *admitted])

    def count_of(self, wanted: Filter) -> int:
        return sum(int(np.count_nonzero(wanted.admits(block.labels, block.alive))) for block in self.blocks)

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
        """Those of the items that are still here, if any is."""
        held = ids[self.admits(ids, Filter())]
        return self.read(held) if len(held) else None

    def read(self, ids: Ids) -> Items:
        """A copy, in the order given. It must hold them all, and there must be one at least."""
        held = [(block, rows) for block in self.blocks if len(rows := block.rows_of(ids))]
        found = Items(
            np.concatenate([block.ids[rows] for block, rows in held]),
            np.concatenate([block.labels[:, rows] for block, rows in held], axis=1),
            np.concatenate([block.vectors_at(rows) for block, rows in held]),
        )
        by_id = np.argsort(found.ids)
        return found.at(by_id[np.searchsorted(found.ids, ids, sorter=by_id)])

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
        doubtful, count = self.blocks, SHORTLIST + 2 * k
        while True:
            ceilings = {}
            for block in doubtful:
                among = wanted.admits(block.labels, block.alive)
                rows, scores, ceilings[block] = block.candidates(query, count, among)
                found[block] = Hits(block.ids[rows], scores, block.labels[PERSON][rows])
            hits = Hits(*map(np.concatenate, zip(*found.values(), strict=True)))
            best = hits.at(best_rows(hits.ids, hits.scores, k))
            floor = best.scores.min(initial=np.inf)
            doubtful = [block for block in doubtful if ceilings[block] > floor]
            if not doubtful:
                return best
            count *= WIDENING
