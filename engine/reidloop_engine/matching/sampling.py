"""Samples of a gallery that every process draws alike, and noticing when one is out of date."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from reidloop_engine.index import Ids
from reidloop_engine.index.gallery import GalleryIndex, Items
from reidloop_engine.index.labels import PERSON, UNKNOWN, Filter, Labels, Mask

DRIFT = 0.05  # the share of items that may come or go before something measured on them is measured again
GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing spreads a run of ids evenly


@dataclass(frozen=True)
class Named(Filter):
    """Only items with a person id."""

    def admits(self, labels: Labels, among: Mask) -> Mask:
        named: Mask = super().admits(labels, among) & (labels[PERSON] != UNKNOWN)
        return named


def draw(ids: Ids, count: int) -> Ids:
    """The start of a shuffle that depends on nothing but the ids."""
    keys = ids.astype(np.uint64) * GOLDEN
    first = np.argpartition(keys, count)[:count] if count < len(ids) else np.arange(len(ids))
    return ids[first[np.argsort(keys[first])]]


def by_turns(items: Items) -> Items:
    """One item of each person, then a second of each, so that any start of it has many people."""
    by_person = np.argsort(items.labels[PERSON], kind="stable")
    people, turns = items.labels[PERSON][by_person], np.empty(len(by_person), np.int64)
    turns[by_person] = np.arange(len(people)) - np.searchsorted(people, people)
    return items.at(np.argsort(turns, kind="stable"))


@dataclass(frozen=True)
class Extent:
    """The items that a filter admitted at one moment, without their ids."""

    wanted: Filter
    count: int
    last_id: int

    @classmethod
    def of(cls, wanted: Filter, ids: Ids) -> Self:
        return cls(wanted, len(ids), int(ids.max(initial=0)))

    def stands_for(self, index: GalleryIndex, wanted: Filter) -> bool:
        """Whether this filter admits nearly the same items now."""
        now = kept = 0
        for block in index.blocks:
            admitted = wanted.admits(block.labels, block.alive)
            both = admitted if wanted == self.wanted else self.wanted.admits(block.labels, admitted)
            now += int(np.count_nonzero(admitted))
            kept += int(np.count_nonzero(both[: np.searchsorted(block.ids, self.last_id, side="right")]))
        return (now - kept) + abs(self.count - kept) <= DRIFT * self.count
