"""What a process has measured of one gallery. It is held in memory beside the index, and never stored."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from reidloop_engine.evaluation.calibration import Calibration, calibrate_on, pairs_needed
from reidloop_engine.index import Ids, Vectors
from reidloop_engine.index.gallery import GalleryIndex, Items
from reidloop_engine.index.labels import CAMERA, PERSON, Filter, digest_of, listed
from reidloop_engine.matching.centring import FEWEST_ITEMS, Centring
from reidloop_engine.matching.sampling import Extent, Named, by_turns, draw
from reidloop_engine.matching.strangers import Levels, Survey, cohort_of, height_at, levels_of

FEWEST_PEOPLE = 20
# The most items that each measurement takes.
STRANGERS, PAIRED, AVERAGED, COMPARED = 3000, 2000, 10_000, 500
SURVEYS_KEPT = 8
GONE = -1  # in place of a removed stranger's id


class Alarm(NamedTuple):
    threshold: float
    strangers: int  # the items that it was measured with
    people: int  # whom they show

    def supports(self, rate: float) -> bool:
        """One person's items tend to raise their alarms together, so people count too."""
        return self.strangers >= pairs_needed(rate) and self.people >= 1 / rate


class Profile:
    """Its methods take the index, which it must not hold: a cycle would keep removed vectors in memory."""

    def __init__(self, index: GalleryIndex, centre_cameras: bool) -> None:
        self.centre_cameras, everyone, named = centre_cameras, index.ids_of(Filter()), index.ids_of(Named())
        self.extents = Extent.of(Filter(), everyone), Extent.of(Named(), named)
        self._sample: Items | None = None
        if len(named):
            sample = by_turns(index.read(draw(named, 2 * STRANGERS))).at(
                np.arange(min(len(named), STRANGERS))
            )
            self._sample = sample if len(np.unique(sample.labels[PERSON])) >= FEWEST_PEOPLE else None
        self.centring: Centring | None = None
        self._averaged: Ids | None = None  # the items that the means are of
        self._scales = (0.0, 1.0)
        self._surveys: list[Survey] = []
        self._tenth: float | None = None

    def centre(self, index: GalleryIndex) -> None:
        """Take the cameras' means, if they are wanted and missing."""
        if not self.centre_cameras or self._averaged is not None:
            return
        self._averaged = draw(index.ids_of(Filter()), AVERAGED)
        items = index.read(self._averaged) if len(self._averaged) else None
        self.centring = Centring.of(items) if items else None
        if items and self.centring:
            some = items.at(slice(COMPARED))
            centred, pairs = (
                self.centring(some.vectors, some.labels[CAMERA]),
                np.triu_indices(len(some.ids), 1),
            )
            before, after = ((one @ one.T)[pairs] for one in (some.vectors, centred))
            slope = float(after.std() / max(before.std(), 1e-6))
            self._scales = (float(after.mean() - slope * before.mean()), slope)

    def forget(self, ids: Ids) -> None:
        """Keep nothing of these items. A row of zeros holds each one's place among the strangers."""
        averaged = self._averaged is not None and bool(np.isin(self._averaged, ids).any())
        if averaged:
            self._averaged = self.centring = None
        gone = np.isin(self._sample.ids, ids) if self._sample else np.zeros(0, np.bool_)
        if self._sample:
            self._sample.ids[gone], self._sample.labels[:, gone], self._sample.vectors[gone] = GONE, 0, 0
        if averaged or gone.any():
            for name in ("_strangers", "_cohort", "_levels"):
                vars(self).pop(name, None)

    def searched(self, index: GalleryIndex) -> GalleryIndex:
        return self.centring.view(index) if self.centring else index

    def query(self, vector: Vectors, camera: str | None) -> Vectors:
        return self.centring.query(vector, digest_of(camera)) if self.centring else vector

    def carry(self, threshold: float) -> float:
        """The centred score that lies as far out among the gallery's pairs as this plain one."""
        offset, slope = self._scales
        return offset + slope * threshold if self.centring else threshold

    def tenth(self, index: GalleryIndex) -> float | None:
        """The score that a tenth of all pairs reach. Few of those show one person, so it needs no ids."""
        if self._tenth is None and self.extents[0].count >= FEWEST_ITEMS:
            vectors = self.searched(index).read(draw(index.ids_of(Filter()), COMPARED)).vectors
            self._tenth = float(np.quantile((vectors @ vectors.T)[np.triu_indices(len(vectors), 1)], 0.9))
        return self._tenth

    @cached_property
    def calibration(self) -> Calibration | None:
        """On pairs of its items that have two person ids."""
        if not self._strangers:
            return None
        items = self._strangers.at(np.flatnonzero(self._strangers.ids != GONE)[:PAIRED])
        two_people = np.triu(items.labels[PERSON][:, None] != items.labels[PERSON])
        return calibrate_on([(items.vectors @ items.vectors.T)[two_people]])

    def alarm(
        self, index: GalleryIndex, query: Vectors, rate: float, wanted: Filter, until: float
    ) -> Alarm | None:
        """The score that this share of strangers like the query reach. None without enough people."""
        if not self._strangers:
            return None
        survey, strangers = self._survey(index, wanted, len(self._strangers.ids)), self._strangers
        survey.advance(self.searched(index), wanted, strangers, until)
        counted = np.isfinite(survey.best) & (strangers.ids != GONE)
        people = len(np.unique(strangers.labels[PERSON][counted]))
        if people < FEWEST_PEOPLE:
            return None
        heights = ((survey.best - self._levels.centre) / self._levels.spread)[counted]
        own = levels_of(np.vecdot(self._cohort.vectors, query))
        return Alarm(float(own.centre + own.spread * height_at(heights, rate)), len(heights), people)

    def _survey(self, index: GalleryIndex, wanted: Filter, strangers: int) -> Survey:
        """A range of time that slides keeps its survey while it admits nearly the same items."""
        alike = (one for one in self._surveys if listed(one.extent.wanted.camera) == listed(wanted.camera))
        found = next((one for one in alike if one.extent.stands_for(index, wanted)), None)
        survey = found or Survey(Extent.of(wanted, index.ids_of(wanted)), strangers)
        if not listed(wanted.person_id):  # which would outlast that person's erasure
            self._surveys = [survey, *(one for one in self._surveys if one is not survey)][:SURVEYS_KEPT]
        return survey

    @cached_property
    def _strangers(self) -> Items | None:
        if not (self._sample and self.centring):
            return self._sample
        return self._sample._replace(vectors=self.centring(self._sample.vectors, self._sample.labels[CAMERA]))

    @cached_property
    def _cohort(self) -> Items:
        assert self._strangers
        return cohort_of(self._strangers.at(self._strangers.ids != GONE))

    @cached_property
    def _levels(self) -> Levels:
        assert self._strangers
        scores = self._strangers.vectors @ self._cohort.vectors.T
        scores[self._strangers.labels[PERSON][:, None] == self._cohort.labels[PERSON]] = -1
        return levels_of(scores)
