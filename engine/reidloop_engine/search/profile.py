"""What a process has measured of one gallery, and the index that keeps that in step with its items.

A profile is held in memory beside the index, and never stored.
"""

import threading
from math import ceil, inf
from time import monotonic
from typing import NamedTuple

import numpy as np

from reidloop_engine.evaluation.calibration import Calibration, calibrate_on
from reidloop_engine.search import Ids, Vectors
from reidloop_engine.search.centring import (
    DRIFT,
    FEWEST_ITEMS,
    CameraSample,
    Centring,
    Extent,
    Named,
    by_turns,
    draw,
    draw_people,
)
from reidloop_engine.search.false_alarms import (
    GONE,
    Levels,
    Neighbours,
    cohort_of,
    height_at,
    levels_of,
    rate_among,
    scores_with_others,
    share_for,
)
from reidloop_engine.search.flat import CAMERA, PERSON, UNKNOWN, Filter
from reidloop_engine.search.index import Block, ExactBlock, GalleryIndex, Items

FEWEST_PEOPLE = 20
FEWEST_PAIRS = 100  # for the score that a tenth of them reach
MOST_SKEW = 1.5  # how much further above their median than below it the scores of two people spread
# The most items that each measurement takes.
STRANGERS, PAIRED, COMPARED, SURVEYED_AT_ONCE, SCANNED_FOR_A_FILTER = 3000, 2000, 500, 2048, 128
FEWEST_SURVEYED = 32  # of the items that a filter admits; with fewer, they are compared afresh
FEWEST_SCANNING = 1000  # strangers, for that
SURVEYED_WHOLE = 10_000  # items; of more, a random share is enough
ALARMS_WANTED = 30  # that share grows until the strangers raise so many among it
LEAST_NAMED_SHARE = 0.1  # of the items searched; with less, the strangers say too little about the rest

SMALL = 2000  # items; so few are measured afresh after any removal, since one wrong id can set a threshold


class Alarm(NamedTuple):
    threshold: float
    strangers: int  # the items that it was measured with
    people: int  # whom they show
    share: float  # of the items searched, which they were compared with

    def supports(self, rate: float) -> bool:
        """One person's items tend to raise their alarms together, so people count too."""
        return self.people >= 1 / rate and self.share >= round(share_for(rate, self.strangers), 9)


class Strangers(NamedTuple):
    items: Items  # as they are searched; a row of zeros holds the place of each one that has gone
    held: int  # the others
    people: int
    cohort: Items


class Profile:
    """It keeps the ids of its samples, and reads their vectors again whenever one of them is removed.

    Its methods take the index, which it must not hold: a cycle would keep removed vectors in memory.
    """

    def __init__(self, index: GalleryIndex, centre_cameras: bool, alike: float) -> None:
        """Items with no person id are taken to show one person where their score reaches `alike`."""
        with index.lock:
            ids, labels = index.labels_of(Filter())
        named = np.flatnonzero(labels[PERSON] != UNKNOWN)
        self.centre_cameras, self._alike = centre_cameras, alike
        self.extents = Extent.of(Filter(), ids), Extent.of(Named(), ids[named])
        self.cameras = CameraSample(index, ids, labels, alike) if centre_cameras else None
        asking = named[draw(ids[named], 2 * STRANGERS)]
        asking = asking[by_turns(labels[PERSON][asking])[:STRANGERS]]
        self.has_strangers = len(np.unique(labels[PERSON][asking])) >= FEWEST_PEOPLE
        self._compared, self._stranger_ids = ids[draw(ids, COMPARED)], ids[asking]
        self._to_survey = ids[named[draw_people(ids[named], labels[PERSON][named])]]
        self._surveyed, self._surveying = 0, threading.Lock()
        self._forgotten: list[Ids] | None = None  # during a step of the survey
        # What was being computed while a sample lost an item serves its own search, and is not kept.
        self._losses = 0
        self._centring: Centring | None = None
        self._strangers: Strangers | None = None
        self._neighbours: Neighbours | None = None
        self._levels: Levels | None = None
        self._calibration: Calibration | None = None
        self.tenth: float | None = None  # the score that a tenth of the pairs of two people reach

    def measure(self, index: GalleryIndex) -> None:
        """Takes the first measurements, after which any thread can be given a threshold."""
        if items := self._read(index, self._compared):
            self.tenth = tenth_among(items.vectors, self._alike, items.labels[PERSON])
        if strangers := self._read_strangers(index):
            self._levels = levels_of(scores_with_others(strangers.items, strangers.cohort).clip(min=-1))
            self._survey_some(index)

    def forget(self, ids: Ids) -> None:
        """Keeps nothing of these items. The caller holds the index's lock."""
        gone = np.isin(self._stranger_ids, ids)
        self._stranger_ids[gone] = GONE
        if self.cameras and np.isin(self.cameras.ids, ids).any():
            self._centring = self._strangers = None
            self._losses += 1
        elif self._centring:
            self._centring.forget_lengths(ids)
        if gone.any():
            self._strangers = None
            self._losses += 1
        if self._neighbours:
            self._neighbours = self._neighbours.without(gone, ids)
        if self._forgotten is not None:
            self._forgotten.append(ids)

    def centring(self, index: GalleryIndex) -> Centring | None:
        with index.lock:
            if self._centring or not self.cameras:
                return self._centring
            losses = self._losses
        centring = self.cameras.centring(index)
        with index.lock:
            if losses == self._losses and self._centring is None:
                self._centring = centring
            return self._centring or centring

    def calibration(self, index: GalleryIndex) -> Calibration | None:
        """On pairs of its items that have two person ids."""
        if self._calibration is None and (strangers := self._read_strangers(index)):
            items = strangers.items.at(np.flatnonzero(strangers.items.ids != GONE)[:PAIRED])
            two_people = np.triu(items.labels[PERSON][:, None] != items.labels[PERSON])
            self._calibration = calibrate_on([(items.vectors @ items.vectors.T)[two_people]])
        return self._calibration

    def alarm(
        self, index: GalleryIndex, query: Vectors, rate: float, wanted: Filter, until: float
    ) -> Alarm | None:
        """The score that this share of strangers like the query reach. None without enough person ids.

        The survey goes on by a step, and up to that time on the monotonic clock if the rate needs more.
        """
        if not (self._levels and (strangers := self._read_strangers(index))):
            return None
        self._go_on_surveying(index, rate, strangers.held, until)
        measured = self._heights(index, strangers.items, self._levels, rate, wanted)
        if measured is None:
            return None
        heights, share, named_share = measured
        own = levels_of(np.vecdot(strangers.cohort.vectors, query))
        threshold = float(own.centre + own.spread * height_at(heights, rate_among(rate, share)))
        alarm = Alarm(threshold, strangers.held, strangers.people, share)
        return alarm if named_share >= LEAST_NAMED_SHARE or alarm.supports(rate) else None

    def _heights(
        self, index: GalleryIndex, strangers: Items, levels: Levels, rate: float, wanted: Filter
    ) -> tuple[Vectors, float, float] | None:
        """The heights of the strangers' best scores, and the shares of the admitted items compared and named.

        Only items with a person id are compared, since any other may show the stranger themselves.
        """
        with index.lock:
            (count, named), neighbours = index.count_with_named(wanted), self._neighbours
        if not (neighbours and named):
            return None
        admitted = wanted.admits(neighbours.labels, neighbours.held)
        compared, heights = min(int(np.count_nonzero(admitted)), named), None
        enough = max(FEWEST_SURVEYED, count * share_for(rate, len(strangers.ids)))
        if compared >= min(named, SCANNED_FOR_A_FILTER, enough):
            heights = neighbours.highest(admitted, rate_among(rate, compared / count))
        if heights is None:  # the filter is narrow, or admits mostly items that came after the survey
            with index.lock:
                ids = index.ids_of(Named(within=wanted))
            if not (items := self._read(index, ids[draw(ids, SCANNED_FOR_A_FILTER)])):
                return None
            compared = min(len(items.ids), named)
            some = slice(max(FEWEST_SCANNING, ceil(ALARMS_WANTED * count / (rate * compared))))
            best = scores_with_others(strangers.at(some), items).max(axis=1)
            heights = Levels(levels.centre[some], levels.spread[some]).height(best)
        heights = heights[strangers.ids[: len(heights)] != GONE]
        if np.count_nonzero(np.isfinite(heights)) < FEWEST_PEOPLE - 1:
            return None
        return heights, compared / count, named / count

    def _go_on_surveying(self, index: GalleryIndex, rate: float, strangers: int, until: float) -> None:
        """A search that finds another one surveying answers with what there is."""
        everyone, named = (one.count for one in self.extents)
        needed = min(named, everyone * share_for(rate, strangers))
        wanted = min(named, max(SURVEYED_WHOLE, everyone * share_for(rate, strangers, ALARMS_WANTED)))
        if self._surveyed < wanted and self._surveying.acquire(blocking=False):
            try:
                while self._survey_some(index) and self._surveyed < needed and monotonic() < until:
                    pass
            finally:
                self._surveying.release()

    def _survey_some(self, index: GalleryIndex) -> bool:
        """Compares the strangers with the next items. False if there was nothing to compare."""
        ids = self._to_survey[self._surveyed : self._surveyed + SURVEYED_AT_ONCE]
        if not (len(ids) and self._levels and (strangers := self._read_strangers(index))):
            return False
        with index.lock:
            self._forgotten, found = [], self._neighbours
        if items := self._read(index, ids):
            new = Neighbours.of(strangers.items, self._levels, items)
            found = found.joined(new) if found else new
        with index.lock:
            if found:  # without whatever has been removed or relabelled meanwhile
                forgotten = np.concatenate([np.empty(0, np.int64), *self._forgotten])
                self._neighbours = found.without(self._stranger_ids == GONE, forgotten)
            self._forgotten = None
            self._surveyed += len(ids)
        return True

    def _read(self, index: GalleryIndex, ids: Ids) -> Items | None:
        """Those of the items that are still there, as they are searched."""
        centring = self.centring(index)
        with index.lock:
            items = index.read_held(ids)
        if items and centring:
            return items._replace(vectors=centring(items.vectors, items.labels[CAMERA]))
        return items

    def _read_strangers(self, index: GalleryIndex) -> Strangers | None:
        with index.lock:
            if self._strangers or not self.has_strangers:
                return self._strangers
            self._stranger_ids[~index.admits(self._stranger_ids, Named())] = GONE
            ids, losses = self._stranger_ids.copy(), self._losses
        held = self._read(index, ids[ids != GONE])
        people = len(np.unique(held.labels[PERSON])) if held else 0
        if held is None or people < FEWEST_PEOPLE:
            self.has_strangers = False
            return None
        ids[~np.isin(ids, held.ids)] = GONE
        items = held.at((np.cumsum(ids != GONE) - 1).clip(min=0))._replace(ids=ids)
        items.labels[:, ids == GONE], items.vectors[ids == GONE] = 0, 0
        strangers = Strangers(items, len(held.ids), people, cohort_of(held))
        with index.lock:
            if losses == self._losses:
                self._strangers = strangers
        return strangers


def tenth_among(vectors: Vectors, alike: float, people: Ids | None = None) -> float | None:
    """The score that a tenth of the pairs of two people reach. None if there are too few to tell."""
    people = np.full(len(vectors), UNKNOWN) if people is None else people
    scores = (vectors @ vectors.T)[np.triu((people[:, None] != people) | (people == UNKNOWN), 1)]
    if len(scores) < FEWEST_PAIRS:
        return None
    low, median, high = map(float, np.quantile(scores, [0.1, 0.5, 0.9]))
    if UNKNOWN not in people:
        return high
    # Among a few regulars, the best tenth of the pairs are each of one person. With one regular, all are.
    return None if median >= alike else min(high, median + MOST_SKEW * (median - low))


class ProfiledIndex(GalleryIndex):
    def __init__(self) -> None:
        super().__init__()
        self._profile: Profile | None = None
        self._next: Profile | None = None  # while it is being measured
        self._measuring = threading.Lock()
        self._changed, self._lost_some, self._relabelled = False, False, 0
        self._growing_cameras: set[int] = set()

    def profile(self, centre_cameras: bool, alike: float, until: float = inf) -> Profile:
        """Call it without the lock. While one thread measures afresh, the others get the earlier profile.

        With none to get, they wait up to that time on the monotonic clock, and then raise TimeoutError.
        """
        with self.lock:
            kept = self._profile if self._profile and self._profile.centre_cameras == centre_cameras else None
            if kept and self._still_fits(kept):
                return kept
        # The profile of a gallery that had hardly begun would give another kind of answer.
        can_stand_in = kept and (kept.has_strangers or kept.extents[0].count >= FEWEST_ITEMS)
        seconds = 0 if can_stand_in else min(max(0, until - monotonic()), threading.TIMEOUT_MAX)
        if not self._measuring.acquire(timeout=seconds):
            if kept and can_stand_in:
                return kept
            raise TimeoutError
        try:
            with self.lock:
                latest = self._profile
                if latest and latest is not kept and latest.centre_cameras == centre_cameras:
                    return latest
                self._changed, self._lost_some, self._relabelled = False, False, 0
            self._next = profile = Profile(self, centre_cameras, alike)
            profile.measure(self)
            self._profile = profile
            return profile
        except BaseException:
            self._profile = None  # it is out of date, and nothing says so any more
            raise
        finally:
            self._next = None
            self._measuring.release()

    def append(self, block: ExactBlock) -> None:
        super().append(block)
        self._changed = True
        self._growing_cameras.update(np.unique(block.labels[CAMERA]).tolist())

    def replace(self, after_id: int, last_id: int, block: Block) -> None:
        super().replace(after_id, last_id, block)
        self._changed = True
        self._growing_cameras.update(np.unique(block.labels[CAMERA]).tolist())

    def remove(self, ids: Ids) -> None:
        super().remove(ids)
        self._forget(ids)

    def note_relabelled(self, ids: list[int]) -> None:
        relabelled = np.array(ids, np.int64)
        self._forget(relabelled)
        self._relabelled += len(ids)
        for block in self.blocks:
            self._growing_cameras.update(block.labels[CAMERA][block.rows_of(relabelled)].tolist())

    def _forget(self, ids: Ids) -> None:
        if len(ids):
            self._changed = self._lost_some = True
            for profile in filter(None, (self._next, self._profile)):
                profile.forget(ids)

    def _still_fits(self, profile: Profile) -> bool:
        if self._measuring.locked():  # the changes that are noted concern the next profile
            return False
        count = profile.extents[0].count
        if self._changed and (
            (self._lost_some and count <= SMALL)
            or self._relabelled > DRIFT * count
            or not all(one.still_stands(self) for one in profile.extents)
            or (profile.cameras and profile.cameras.lacks_a_camera(self, self._growing_cameras))
        ):
            return False
        self._changed = False
        self._growing_cameras.clear()
        return True
