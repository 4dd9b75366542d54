"""Samples of a gallery that every process draws alike, and noticing when one is out of date."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from reidloop_engine.index import Ids
from reidloop_engine.index.gallery import GalleryIndex
from reidloop_engine.index.labels import PERSON, UNKNOWN, Filter, Labels, Mask

DRIFT = 0.05  # the share of items that may come or go before something measured on them is measured again
GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing spreads a run of ids evenly
KEPT_TOGETHER = 32  # items of one person; with more, a few regulars could fill a sample


@dataclass(frozen=True)
class Named(Filter):
    """Of the items that another filter admits, those with a person id."""

    within: Filter = Filter()  # noqa: RUF009

    def admits(self, labels: Labels, among: Mask) -> Mask:
        named: Mask = self.within.admits(labels, among) & (labels[PERSON] != UNKNOWN)
        return named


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
