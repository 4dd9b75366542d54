"""Where a score comes from: each person, each pair of cameras, and the queries that went worst."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.evaluation.label_free import Cause, TrackRanking
from reidloop_engine.evaluation.metrics import (
    CHUNK_CELLS,
    Interval,
    Person,
    query_scores,
    score_interval,
    shortened,
)
from reidloop_engine.search import Vectors

WORST_QUERIES = 20
RESULTS = 10  # of each
CAMERA_PAIRS = 1000
Rows = npt.NDArray[np.intp]


@dataclass(frozen=True)
class CameraPair:
    """One camera's queries, on a gallery of the other's images alone."""

    query_camera: str
    gallery_camera: str
    map: float
    rank1: float
    interval: Interval


@dataclass(frozen=True)
class Result:
    image: int  # its place in the set
    rank: int
    similarity: float
    is_right: bool


@dataclass(frozen=True)
class BadQuery:
    image: int
    score: float
    results: list[Result]  # the first RESULTS and then, if none of them is right, the first that is
    cause: Cause | None = None  # of a label-free score, which those results do not explain


@dataclass(frozen=True)
class Diagnosis:
    people: list[Person]  # in an order that depends only on the set
    cameras: list[CameraPair]  # worst first
    worst: list[BadQuery]  # one a person at most


class _Figures(NamedTuple):
    person: str
    score: float
    is_first: bool


class _Query(NamedTuple):
    image: int
    figures: _Figures
    by_cameras: dict[tuple[str, str], _Figures]


def diagnose(images: ImageSet, vectors: Vectors, *, by_camera: bool = True) -> Diagnosis:
    """Turn `by_camera` off for a single-camera set, in which each image stands for a camera of its own."""
    search = _search_of(images, vectors, vectors)
    queries = list(search.queries(by_camera))
    pairs = defaultdict(list)
    each_ones_worst: dict[str, _Query] = {}
    for query in sorted(queries, key=lambda query: query.figures.score):
        each_ones_worst.setdefault(query.figures.person, query)
        for cameras, figures in query.by_cameras.items():
            pairs[cameras].append(figures)
    scores = {cameras: fmean(one.score for one in own) for cameras, own in sorted(pairs.items())}
    return Diagnosis(
        _people(query.figures for query in queries),
        [
            CameraPair(
                *cameras,
                shortened(scores[cameras]),
                shortened(100 * fmean(one.is_first for one in pairs[cameras])),
                score_interval(_people(pairs[cameras])),
            )
            for cameras in sorted(scores, key=scores.__getitem__)[:CAMERA_PAIRS]
        ],
        [
            BadQuery(
                query.image,
                shortened(query.figures.score),
                _results(*search.candidates(query.image)),
                search.cause(query.image),
            )
            for query in [*each_ones_worst.values()][:WORST_QUERIES]
            if query.figures.score < 100
        ],
    )


def score_people(images: ImageSet, vectors: Vectors, enrolled: Vectors | None = None) -> list[Person]:
    """With `enrolled`, the gallery's rows are taken from there."""
    search = _search_of(images, vectors, vectors if enrolled is None else enrolled)
    return _people(query.figures for query in search.queries(by_camera=False))


class _ByIds:
    """As `metrics.score` ranks."""

    def __init__(self, images: ImageSet, vectors: Vectors, enrolled: Vectors) -> None:
        self._labels, self._vectors = images.labels, vectors
        self._rows = np.flatnonzero([label.split == "gallery" for label in images.labels])
        self._gallery, gallery = enrolled[self._rows], images.at(self._rows.tolist())
        self._columns_of = gallery.by_person
        self._names, self._cameras = np.unique([one.camera for one in gallery.labels], return_inverse=True)

    def queries(self, by_camera: bool) -> Iterator[_Query]:
        rows = [row for row, label in enumerate(self._labels) if label.split == "query"]
        chunk = max(1, CHUNK_CELLS // len(self._gallery))
        for some in (rows[start : start + chunk] for start in range(0, len(rows), chunk)):
            for image, similarities in zip(some, self._vectors[some] @ self._gallery.T, strict=True):
                if query := self._query(image, similarities, by_camera):
                    yield query

    def candidates(self, image: int) -> tuple[Rows, Vectors, npt.NDArray[np.bool_]]:
        own, right = self._own(image)
        columns = np.concatenate([np.delete(np.arange(len(self._rows)), own), right])
        return self._rows[columns], (self._gallery @ self._vectors[image])[columns], np.isin(columns, right)

    def cause(self, image: int) -> Cause | None:
        """There is none to add, since the results show what lowered an average precision."""
        return None

    def _own(self, image: int) -> tuple[Rows, Rows]:
        """The person's columns, and those of them that count, which are from other cameras."""
        own = np.array(self._columns_of.get(self._labels[image].person_id, []), np.intp)
        return own, own[self._names[self._cameras[own]] != self._labels[image].camera]

    def _query(self, image: int, similarities: Vectors, by_camera: bool) -> _Query | None:
        label, (own, right) = self._labels[image], self._own(image)
        if not len(right):
            return None
        ahead = similarities >= similarities[right].min()  # the rest change no figure
        ahead[own] = False
        wrong = np.flatnonzero(ahead)

        def figures(right: Rows, wrong: Rows) -> _Figures:
            precision, is_first, *_ = query_scores(np.sort(similarities[right]), np.sort(similarities[wrong]))
            return _Figures(label.person_id, 100 * float(precision), bool(is_first))

        of_right, of_wrong = self._cameras[right], self._cameras[wrong]
        by_cameras = {
            (label.camera, str(self._names[one])): figures(right[of_right == one], wrong[of_wrong == one])
            for one in (np.unique(of_right) if by_camera else ())
        }
        return _Query(image, figures(right, wrong), by_cameras)


class _ByTracks:
    """As `label_free.score_tracks` ranks. Both ends of a track are in one camera."""

    def __init__(self, images: ImageSet, vectors: Vectors, enrolled: Vectors) -> None:
        self._labels, self._vectors, self._enrolled = images.labels, vectors, enrolled
        self._ranking = TrackRanking(images, vectors, enrolled)

    def queries(self, by_camera: bool) -> Iterator[_Query]:
        for track, rank in zip(self._ranking.tracks, self._ranking.ranks.tolist(), strict=True):
            figures, camera = _Figures(track.key, 100 / rank, rank < 2), self._labels[track.indices[0]].camera
            yield _Query(track.indices[0], figures, {(camera, camera): figures} if by_camera else {})

    def candidates(self, image: int) -> tuple[Rows, Vectors, npt.NDArray[np.bool_]]:
        firsts, lasts = self._ranking.firsts, self._ranking.lasts
        return lasts, self._enrolled[lasts] @ self._vectors[image], firsts == image

    def cause(self, image: int) -> Cause | None:
        return self._ranking.cause(self._ranking.firsts.tolist().index(image))


def _search_of(images: ImageSet, vectors: Vectors, enrolled: Vectors) -> _ByIds | _ByTracks:
    return (_ByTracks if images.is_held_out_tracks else _ByIds)(images, vectors, enrolled)


def _people(queries: Iterable[_Figures]) -> list[Person]:
    scores = defaultdict(list)
    for query in queries:
        scores[query.person].append(query.score)
    return [Person(len(own), round(fmean(own), 3)) for _, own in sorted(scores.items())]


def _results(images: Rows, similarities: Vectors, is_right: npt.NDArray[np.bool_]) -> list[Result]:
    similarities = np.nan_to_num(similarities)  # a ruined model must still be storable as JSON
    order = np.lexsort((is_right, -similarities))  # ties count against the query
    places = sorted({*range(min(RESULTS, len(order))), int(is_right[order].argmax())})
    return [
        Result(int(images[one]), place + 1, round(float(similarities[one]), 3), bool(is_right[one]))
        for place, one in zip(places, order[places], strict=True)
    ]
