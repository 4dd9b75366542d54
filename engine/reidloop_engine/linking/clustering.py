"""Clustering tracks into people by their vectors, cameras and times, all at once or as they arrive."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from reidloop_engine.linking.constraints import Certainties, Groups, Pair, Times
from reidloop_engine.linking.regulars import find_regulars, without_unlike_views
from reidloop_engine.linking.similarity import (
    CHUNK_CELLS,
    Margins,
    mean_vectors,
    measure_margins,
    pair_cosines,
)
from reidloop_engine.search import Ids, Vectors, unit_rows

LEAST_MARGIN = -0.02
FLOOR = -0.15  # the margin of a pair that are not neighbours

ONE_CAMERA = 0.12  # off the margin of two tracks of one camera, which are seldom one person
# People come back often if linking leaves few views for each track, and neighbours form close circles.
FREQUENT, CLOSE = 0.6, 0.45
SHRINKING = 0.8  # their views are linked again for as long as that leaves under this share of them

BATCH, WINDOW = 4000, 4000  # the new tracks of one round, and the earlier ones that they are compared with
SAMPLED = 500  # tracks, which show how alike strangers look
REGULARS_TRACKS = 4  # for each person, on average; with more, the sample is of regulars
# Off every margin: where hardly a track is new, and where all are and so have come with their partners.
CAUTIONS = 0.015, -0.025
RETURNING = 0.3, 0.6  # as more people come back to a camera, two of its tracks lose less of their margin
WHITENING_PRIOR, FEWEST_TO_WHITEN = 0.2, 100
FEW_VIEWS = 60  # among so many, rivals and the threshold count equally
# A likeness is a cosine on a scale that has the threshold at 0, and equal vectors at 1.
UNLIKE, ALIKE, SURE = -0.5, 0.15, 0.85
LIKENESS_AS_MARGIN = 0.32
USUAL_THRESHOLD, HIGHEST_THRESHOLD = 0.7, 0.999
UNLIKE_SEQUEL = -1.0  # the same floor, where time and place speak for the pair
FALSE_SEQUELS = 0.1  # the share of the successions taken for one person that may be two


# Joining groups of tracks by the mean margin over their pairs (average linkage), on neighbours alone.


class Edges(NamedTuple):
    """A weight is the sum of the margins above FLOOR, over the pairs of tracks of two groups."""

    first: Ids
    second: Ids
    weights: npt.NDArray[np.float64]


def join_groups(groups: Groups, tracks: Ids, margins: Margins) -> None:
    """Two are joined when each is the other's best. `margins` numbers the `tracks` that were compared."""
    weights = (margins.values.astype(np.float64) - FLOOR).clip(0)
    edges = Edges(tracks[margins.first], tracks[margins.second], weights)
    weights[groups.are_beside(edges.first, edges.second)] = -np.inf
    while True:
        edges = _between(groups.of_track, edges)
        sizes = np.bincount(groups.of_track[tracks])
        chosen = _mutually_best(edges, FLOOR + edges.weights / (sizes[edges.first] * sizes[edges.second]))
        if not len(chosen):
            return
        for edge in chosen:
            if not groups.join(int(edges.first[edge]), int(edges.second[edge])):
                edges.weights[edge] = -np.inf


def _between(group_of: Ids, edges: Edges) -> Edges:
    ends = np.sort([group_of[edges.first], group_of[edges.second]], axis=0)
    apart = ends[0] != ends[1]
    keys, places = np.unique(ends[0, apart] * len(group_of) + ends[1, apart], return_inverse=True)
    weights = np.bincount(places, edges.weights[apart]).astype(np.float64)
    return Edges(keys // len(group_of), keys % len(group_of), weights)


def _mutually_best(edges: Edges, margins: npt.NDArray[np.float64]) -> Ids:
    good = np.flatnonzero(margins >= LEAST_MARGIN)
    ranked = good[np.argsort(-margins[good], kind="stable")]
    ends = np.stack([edges.first[ranked], edges.second[ranked]], axis=1)
    best_of_some_group = np.unique(ends, return_index=True)[1] // 2
    chosen: Ids = ranked[np.bincount(best_of_some_group, minlength=len(ranked)) == 2]
    return chosen


def link(vectors: Vectors, cameras: Ids, times: Times, certain: Certainties | None = None) -> Ids:
    """A number for each track, equal for those taken to be one person. Cameras are numbered from 0.

    A view is all of one person's tracks in one camera.
    """
    if len(vectors) < 2:
        return np.arange(len(vectors))
    certain = certain or Certainties()
    regulars, centred, _ = find_regulars(vectors, cameras, Groups(cameras, times, certain).are_beside)

    def with_regulars(certain: Certainties) -> Groups:
        groups = Groups(cameras, times, certain)
        for regular in regulars:
            groups.join_all(regular.tolist())
        return groups

    def margins_of(tracks: Ids, view_of: Ids) -> Margins:
        margins = measure_margins(mean_vectors(centred, view_of), cameras[tracks])
        return without_unlike_views(margins, centred, view_of, cameras[tracks])

    tracks, view_of = views_of(with_regulars(Certainties()), cameras)
    groups = with_regulars(certain)
    if len(tracks) < 2:
        return groups.of_track
    margins = margins_of(tracks, view_of)
    join_groups(groups, tracks, margins)
    firsts, view_of = views_of(groups, cameras)

    is_of_regulars = len(tracks) <= FREQUENT * len(vectors)
    if not is_of_regulars and (len(firsts) > FREQUENT * len(tracks) or margins.closeness < CLOSE):
        doubt = np.float32(ONE_CAMERA) * (cameras[tracks[margins.first]] == cameras[tracks[margins.second]])
        groups = with_regulars(certain)
        join_groups(groups, tracks, margins._replace(values=margins.values - doubt))
        return groups.of_track

    # Someone who passes often is their own nearest rival, until their view counts as one track.
    while 1 < len(firsts) <= SHRINKING * len(tracks):
        tracks = firsts
        join_groups(groups, tracks, margins_of(tracks, view_of))
        firsts, view_of = views_of(groups, cameras)
    return groups.of_track


def views_of(groups: Groups, cameras: Ids) -> tuple[Ids, Ids]:
    """The first track of each, and each track's."""
    keys = groups.of_track * (cameras.max() + 1) + cameras
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


# Linking tracks as they arrive, among those that already have their people. It joins as a site's linking
# does. But a link here soon becomes final, and a track's true partner may be yet to come, so the margins are
# stricter and the version's threshold has a say.


def link_arrivals(
    vectors: Vectors,
    cameras: Ids,
    times: Times,
    people: Ids,
    threshold: float | None,
    certain: Certainties | None = None,
) -> Ids:
    """A number for each track, equal for those taken to be one person.

    `people` is 0 for a new track. The others stay together, and are joined only along with a new track.
    """
    first_of = _first_tracks(people)
    threshold = min(USUAL_THRESHOLD if threshold is None else threshold, HIGHEST_THRESHOLD)
    vectors, caution = unit_rows(vectors), np.interp(np.mean(people == 0), (0, 1), CAUTIONS)
    certain = certain or Certainties()
    groups = Groups(cameras, times, certain, first_of)
    _join_sure_ones(groups, vectors, np.flatnonzero(people == 0), threshold + SURE * (1 - threshold))
    regulars, centred, returning = find_regulars(vectors, cameras, groups.are_beside, threshold)
    for regular in regulars:
        if (vectors[regular].mean(0) ** 2).sum() >= threshold + UNLIKE * (1 - threshold):  # their mean cosine
            groups.join_all(regular.tolist())
    # Under a low threshold that floor would be none at all, and would let strangers through.
    least_cosine = max(threshold + UNLIKE_SEQUEL * (1 - threshold), threshold / 2)
    for pair in _sequels(certain.successions, centred, cameras):
        if not people[list(pair)].all() and vectors[pair[0]] @ vectors[pair[1]] >= least_cosine:
            groups.join(*pair)
    one_camera = np.interp(returning, RETURNING, (ONE_CAMERA, 0))

    tracks, view_of = views_of(groups, cameras)
    while len(tracks) > 1:
        margins = measure_margins(_whitened(mean_vectors(centred, view_of)), cameras[tracks])
        first, second = tracks[margins.first], tracks[margins.second]
        doubts = caution + one_camera * (cameras[first] == cameras[second])
        margins = margins._replace(values=(margins.values - doubts).astype(np.float32))
        join_groups(groups, tracks, _beside_threshold(margins, mean_vectors(vectors, view_of), threshold))
        before, (tracks, view_of) = len(tracks), views_of(groups, cameras)
        if len(tracks) > SHRINKING * before:
            break
    return np.where(np.isin(groups.of_track, groups.of_track[people == 0]), groups.of_track, first_of)


def strangers_among(vectors: Vectors, cameras: Ids, times: Times, threshold: float) -> Vectors:
    """One track of each person in a sample, so that a regular's own pairs are not taken for strangers'.

    It gives none where nearly all are regulars, whose leftover tracks would pass for look-alikes.
    """
    some = np.arange(0, len(vectors), 1 + len(vectors) // SAMPLED)
    numbers = link_arrivals(vectors[some], cameras[some], times[some], np.zeros_like(some), threshold)
    firsts = some[np.unique(numbers, return_index=True)[1]]
    return vectors[firsts] if len(firsts) * REGULARS_TRACKS >= len(some) else vectors[:0]


def apply_links(
    links: Iterable[Sequence[int]], cameras: Ids, times: Times, people: Ids, certain: Certainties
) -> Ids:
    """Numbers the tracks as `link_arrivals` does, by links that were found when less was certain.

    Each link is some tracks of one person. It holds as far as nothing contradicts it.
    """
    groups = Groups(cameras, times, certain, _first_tracks(people))
    for tracks in links:
        groups.join_all(tracks)
    return groups.of_track


def _first_tracks(people: Ids) -> Ids:
    """Gives each track's person's first track. A new track is its own."""
    firsts, person_of = np.unique(people, return_index=True, return_inverse=True)[1:]
    return np.where(people > 0, firsts[person_of], np.arange(len(people)))


def _join_sure_ones(groups: Groups, vectors: Vectors, new: Ids, cosine: float) -> None:
    """One track is enough here, as it must be for someone whom an operator has merged from two looks."""
    for tracks in np.array_split(new, 1 + len(new) * len(vectors) // CHUNK_CELLS):
        cosines = vectors[tracks] @ vectors.T
        cosines[np.arange(len(tracks)), tracks] = -1
        for pair in np.stack([tracks, cosines.argmax(1)], axis=1)[cosines.max(1) >= cosine]:
            groups.join(*pair.tolist())


def _sequels(successions: Sequence[Pair], centred: Vectors, cameras: Ids) -> list[Pair]:
    """Gives the successions whose tracks are more alike than chance would make them, the surest first.

    The bar is Benjamini and Hochberg's. So it is low where tracks often break, and high where they seldom do.
    """
    pairs = np.array(successions, np.int64).reshape(-1, 2)
    chances = np.zeros(len(pairs))
    for camera in np.unique(cameras[pairs[:, 0]]):
        others, own = np.flatnonzero(cameras == camera), cameras[pairs[:, 0]] == camera
        others = others[:: 1 + len(others) // SAMPLED]
        cosines = pair_cosines(centred, *pairs[own].T)[:, None]
        is_rival = (others != pairs[own, :1]) & (others != pairs[own, 1:])
        better = sum(
            ((centred[ends] @ centred[others].T > cosines) & is_rival).sum(1) for ends in pairs[own].T
        )
        chances[own] = (better + 1) / (2 * is_rival.sum(1) + 1)
    order = np.argsort(chances, kind="stable")
    passing = np.flatnonzero(chances[order] <= FALSE_SEQUELS * np.arange(1, len(pairs) + 1) / len(pairs))
    return [successions[place] for place in order[: passing.max(initial=-1) + 1]]


def _whitened(vectors: Vectors) -> Vectors:
    """A few directions hold most of what tells people apart, and drown what tells lookalikes apart."""
    count, dimension = vectors.shape
    if count <= FEWEST_TO_WHITEN:
        return vectors
    strengths, directions = np.linalg.eigh(vectors.T @ vectors)
    prior = WHITENING_PRIOR + (dimension / count) ** 2
    return unit_rows(vectors @ (directions / np.sqrt(strengths / max(strengths.mean(), 1e-6) + prior)))


def _beside_threshold(margins: Margins, vectors: Vectors, threshold: float) -> Margins:
    """Margins alone would pair off strangers, since everyone has a nearest."""
    likeness = (pair_cosines(vectors, margins.first, margins.second) - threshold) / (1 - threshold)
    unlike, alike, sure = (LIKENESS_AS_MARGIN * (likeness - level) for level in (UNLIKE, ALIKE, SURE))
    trust = len(vectors) / (len(vectors) + FEW_VIEWS)
    blended = trust * margins.values + (1 - trust) * alike
    return margins._replace(values=np.clip(blended, sure + LEAST_MARGIN, unlike))
