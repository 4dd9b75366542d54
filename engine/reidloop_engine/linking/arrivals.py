"""Linking tracks as they arrive, among those that already have their people.

It joins as a site's linking does. But a link here soon becomes final, and a track's true partner may be
yet to come, so the margins are stricter and the version's threshold has a say.
"""

from dataclasses import replace

import numpy as np

from reidloop_engine.index import Ids, Vectors, unit_rows
from reidloop_engine.linking.certainties import Certainties, Groups, Times
from reidloop_engine.linking.grouping import ONE_CAMERA, SHRINKING, views_of
from reidloop_engine.linking.joining import LEAST_MARGIN, join_groups
from reidloop_engine.linking.margins import Margins, measure_margins
from reidloop_engine.linking.neighbours import CHUNK_CELLS, centre_cameras, mean_vectors

BATCH, WINDOW = 4000, 4000  # the new tracks of one round, and the earlier ones that they are compared with
# Off every margin: where hardly a track is new, and where all are and so have come with their partners.
CAUTIONS = 0.015, -0.025
WHITENING_PRIOR, FEWEST_TO_WHITEN = 0.2, 100
FEW_VIEWS = 60  # among so many, rivals and the threshold count equally
# A likeness is a cosine on a scale that has the threshold at 0, and equal vectors at 1.
UNLIKE, ALIKE, SURE = -0.5, 0.15, 0.85
LIKENESS_AS_MARGIN = 0.32
USUAL_THRESHOLD, HIGHEST_THRESHOLD = 0.7, 0.999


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
    certain, firsts = certain or Certainties(), dict[int, int]()
    first_of = [firsts.setdefault(one, track) if one else track for track, one in enumerate(people.tolist())]
    threshold = min(USUAL_THRESHOLD if threshold is None else threshold, HIGHEST_THRESHOLD)
    vectors, caution = unit_rows(vectors), np.interp(np.mean(people == 0), (0, 1), CAUTIONS)
    groups = Groups(cameras, times, replace(certain, same=[*enumerate(first_of), *certain.same]))
    _join_sure_ones(groups, vectors, np.flatnonzero(people == 0), threshold + SURE * (1 - threshold))
    centred = centre_cameras(vectors, cameras)

    tracks, view_of = views_of(groups, cameras)
    while len(tracks) > 1:
        margins = measure_margins(_whitened(mean_vectors(centred, view_of)), cameras[tracks])
        first, second = tracks[margins.first], tracks[margins.second]
        doubts = caution + ONE_CAMERA * (cameras[first] == cameras[second])
        margins = margins._replace(values=(margins.values - doubts).astype(np.float32))
        join_groups(groups, tracks, _beside_threshold(margins, mean_vectors(vectors, view_of), threshold))
        before, (tracks, view_of) = len(tracks), views_of(groups, cameras)
        if len(tracks) > SHRINKING * before:
            break
    return np.where(np.isin(groups.of_track, groups.of_track[people == 0]), groups.of_track, first_of)


def _join_sure_ones(groups: Groups, vectors: Vectors, new: Ids, cosine: float) -> None:
    """One track is enough here, as it must be for someone whom an operator has merged from two looks."""
    for tracks in np.array_split(new, 1 + len(new) * len(vectors) // CHUNK_CELLS):
        cosines = vectors[tracks] @ vectors.T
        cosines[np.arange(len(tracks)), tracks] = -1
        for pair in np.stack([tracks, cosines.argmax(1)], axis=1)[cosines.max(1) >= cosine]:
            one, other = groups.of_track[pair].tolist()
            if one != other:
                groups.join(one, other)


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
    parts = np.array_split(np.stack(margins[:2]), 1 + len(margins.first) // 4096, axis=1)  # to bound RAM
    cosines = np.concatenate([(vectors[first] * vectors[second]).sum(1) for first, second in parts])
    likeness = (cosines - threshold) / (1 - threshold)
    unlike, alike, sure = (LIKENESS_AS_MARGIN * (likeness - level) for level in (UNLIKE, ALIKE, SURE))
    trust = len(vectors) / (len(vectors) + FEW_VIEWS)
    blended = trust * margins.values + (1 - trust) * alike
    return margins._replace(values=np.clip(blended, sure + LEAST_MARGIN, unlike))
