"""Finding people who pass so often that all of a track's nearest are their own.

Margins cannot link such tracks, since they measure a pair against its nearest. So a regular is found whole,
as a circle of neighbours that shows no sign of being several people who dress alike.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from reidloop_engine.linking.similarity import Margins, centre_cameras, nearest, pair_cosines, sum_vectors
from reidloop_engine.search import Ids, Vectors

FEWEST_TRACKS, FEWEST_PER_CAMERA = 10, 3
CIRCLE_NEIGHBOURS, VOTES, SMALLEST_CIRCLE = 10, 20, 5
SAMPLED_TRACKS = 200
DOMINANT_SHARE = 0.25  # someone with this share of a camera's tracks moves its mean
LEAST_GAP = 3.0  # below the cosines among a regular's tracks, in standard deviations of those
MOST_LEAD = 5.0  # above them. Pairs that stand out more show that the tracks are several people
LEAST_SPREAD = 0.02  # of cosines, so that copies of one image do not stand apart from the person's others
# A track's distance from its nearest, as a share of its mean distance from the rest of its circle. Among
# several people it is small, since the nearest is then the same person's.
LEAST_EVENNESS = 0.55
LEAST_COSINE_APART, LEAST_COSINE = 0.4, 0.6  # among tracks that a gap sets apart, and that none does
IN_ONE_CAMERA, BUSIEST_CAMERA = 0.9, 0.65  # that camera's share of such a circle, and of all tracks
CLOSED = 0.97  # or else the share of its tracks' neighbours that it holds
JOINING = 1.5  # a track joins a circle within so many standard deviations of its own tracks
MOST_BESIDE = 0.25  # the share of a regular's tracks that may share a moment with another of them
# Two views are not linked if their tracks are less alike than this share of the tracks within either.
ONE_CAMERA_SHARE, TWO_CAMERAS_SHARE = 0.6, 0.3

AreBeside = Callable[[Ids, Ids], npt.NDArray[np.bool_]]


class Regulars(NamedTuple):
    tracks: list[Ids]  # of each regular, or of each of their views where cameras differ much
    centred: Vectors  # every track, less the mean of its camera
    returning: float  # how often a track's nearest is in its own camera: 0 by chance alone, and 1 always


class Circle(NamedTuple):
    tracks: Ids
    closedness: float  # the share of their nearest that are among them


class Cohesion(NamedTuple):
    """The cosines among some tracks."""

    mean: float
    spread: float
    best: float  # a usual track's with its nearest

    @classmethod
    def of(cls, vectors: Vectors) -> "Cohesion":
        sample = _sample(np.arange(len(vectors)))
        pairs = vectors[sample] @ vectors.T
        pairs[np.arange(len(sample)), sample] = np.nan
        spread, best = max(float(np.nanstd(pairs)), LEAST_SPREAD), np.median(np.nanmax(pairs, axis=1))
        return cls(float(np.nanmean(pairs)), spread, float(best))

    def stands_above(self, cosine: float) -> bool:
        gap, lead = (self.mean - cosine) / self.spread, (self.best - self.mean) / self.spread
        return self.mean >= LEAST_COSINE_APART and gap >= LEAST_GAP and lead <= MOST_LEAD

    @property
    def is_tight(self) -> bool:
        return self.mean >= LEAST_COSINE and 1 - self.best >= LEAST_EVENNESS * (1 - self.mean)


def find_regulars(
    vectors: Vectors, cameras: Ids, are_beside: AreBeside, threshold: float | None = None
) -> Regulars:
    """Only the `threshold`, a cosine, can tell that all the tracks of a camera are one person."""

    def may_be_one(tracks: Ids) -> bool:
        sample = _sample(tracks)[:, None]
        in_company = (are_beside(sample, tracks) & (sample != tracks)).any(1).mean()
        fewest = max(FEWEST_TRACKS, FEWEST_PER_CAMERA * len(np.unique(cameras[tracks])))
        return bool(len(tracks) >= fewest and in_company <= MOST_BESIDE)

    # Centring would take out the look of someone who fills a camera, so they count as one track in its mean.
    found, weights = list[Ids](), np.ones(len(vectors), np.float32)
    for own in (np.flatnonzero(cameras == camera) for camera in np.unique(cameras)):
        if len(own) <= FEWEST_TRACKS:
            continue
        seen = vectors[own]
        dominant = [own[one] for one in _dominant(seen)]
        if not dominant and threshold is not None and Cohesion.of(seen).stands_above(threshold):
            dominant = [own[seen @ seen.mean(0) > threshold]]
            found += filter(may_be_one, dominant)
        for tracks in dominant:
            weights[tracks] = 1 / len(tracks)
    centred = centre_cameras(vectors, cameras, weights)
    if len(vectors) <= CIRCLE_NEIGHBOURS:
        return Regulars([], centred, 0)
    near = nearest(centred, CIRCLE_NEIGHBOURS)[1]
    circles = _circles(near)
    found += filter(may_be_one, _set_apart(centred, [one.tracks for one in circles]))
    views = [one.tracks for one in circles if _is_one_view(one, centred, cameras) and may_be_one(one.tracks)]
    is_free = np.ones(len(vectors), bool)
    for tracks in (*found, *views):
        is_free[tracks] = False
    for tracks in views:
        found.append(_redrawn(tracks, centred, is_free & np.isin(cameras, cameras[tracks])))
        is_free[found[-1]] = False
    return Regulars(found, centred, _returning(cameras, near[:, 0]))


def without_unlike_views(margins: Margins, vectors: Vectors, view_of: Ids, cameras: Ids) -> Margins:
    """Margins alone would pair off a few regulars, since everyone has a nearest. `cameras` are the views'."""
    sums, sizes = sum_vectors(vectors, view_of), np.bincount(view_of)
    if sizes.max() < FEWEST_PER_CAMERA:
        return margins
    within = ((sums**2).sum(1) - sizes) / np.maximum(sizes * (sizes - 1), 1)
    first, second = margins.first, margins.second
    between = pair_cosines(sums, first, second) / (sizes[first] * sizes[second])
    share = np.where(cameras[first] == cameras[second], ONE_CAMERA_SHARE, TWO_CAMERAS_SHARE)
    is_unlike = between < share * np.median(within[sizes >= FEWEST_PER_CAMERA])
    return margins._replace(values=np.where(is_unlike, -1, margins.values))


def _circles(near: Ids) -> list[Circle]:
    """Label propagation: each track joins the circle of most of its neighbours, by how many they share."""
    count = len(near)
    own = np.repeat(np.arange(count), CIRCLE_NEIGHBOURS)
    shared = 1 + (near[own][:, :, None] == near[near.ravel()][:, None]).sum((1, 2))
    tracks, voters, labels = np.r_[own, near.ravel()], np.r_[near.ravel(), own], np.arange(count)
    for turn in range(VOTES):
        keys, places = np.unique(tracks * count + labels[voters], return_inverse=True)
        ranked = keys[np.lexsort((-np.bincount(places, np.r_[shared, shared]), keys // count))]
        best = ranked[np.searchsorted(keys, np.arange(count) * count)] % count
        labels[turn % 2 :: 2] = best[turn % 2 :: 2]  # half at a time, or two tracks would swap for ever
    order = np.argsort(labels, kind="stable")
    return [
        Circle(one, float((labels[near[one, : len(one) // 2]] == labels[one[0]]).mean()))
        for one in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
        if len(one) >= SMALLEST_CIRCLE
    ]


def _is_one_view(circle: Circle, centred: Vectors, cameras: Ids) -> bool:
    """A weak model leaves no gap around a regular. But strangers who dress alike are seen by all cameras."""
    counts = np.bincount(cameras[circle.tracks])
    is_local = (
        counts.max() >= IN_ONE_CAMERA * counts.sum() and np.mean(cameras == counts.argmax()) <= BUSIEST_CAMERA
    )
    return bool(is_local or circle.closedness >= CLOSED) and Cohesion.of(centred[circle.tracks]).is_tight


def _redrawn(tracks: Ids, centred: Vectors, may_join: npt.NDArray[np.bool_]) -> Ids:
    """Every track is in some circle, so this drops the strangers in one, and adds those that it missed."""
    likeness = centred @ centred[tracks].sum(0)
    own = (likeness[tracks] - 1) / (len(tracks) - 1)
    missed = np.flatnonzero(may_join & (likeness / len(tracks) >= np.median(own) - JOINING * own.std()))
    return np.union1d(tracks[own >= np.median(own) - LEAST_GAP * own.std()], missed)


def _returning(cameras: Ids, nearest_track: Ids) -> float:
    chance = (np.bincount(cameras) ** 2).sum() / len(cameras) ** 2
    if chance > BUSIEST_CAMERA:
        return 0
    return float((np.mean(cameras[nearest_track] == cameras) - chance) / (1 - chance))


def _dominant(vectors: Vectors) -> Iterator[Ids]:
    """Yields the large sets of one camera's tracks that stand apart before any centring."""
    sample = _sample(np.arange(len(vectors)))
    seeds = [sample[one.tracks] for one in _circles(nearest(vectors[sample], CIRCLE_NEIGHBOURS)[1])]
    return (one for one in _set_apart(vectors, seeds) if len(one) >= DOMINANT_SHARE * len(vectors))


def _set_apart(vectors: Vectors, seeds: list[Ids]) -> Iterator[Ids]:
    """Yields the tracks that are most like a seed's mean, where a gap follows them."""
    is_free = np.ones(len(vectors), bool)
    for seed in seeds:
        if not is_free[seed].any():
            continue
        likeness = vectors @ vectors[seed].mean(0)
        if (cutoff := _before_widest_gap(np.sort(likeness)[::-1])) is None:
            continue
        tracks = np.flatnonzero(likeness >= cutoff)
        outside = np.sort(np.delete(vectors @ vectors[tracks].mean(0), tracks))
        if Cohesion.of(vectors[tracks]).stands_above(outside[-max(3, len(tracks) // 8) :].mean()):
            is_free[tracks] = False
            yield tracks


def _before_widest_gap(falling: Vectors) -> float | None:
    """A gap is measured from the mean of the cosines before it, in their standard deviations."""
    counts = np.arange(FEWEST_TRACKS, len(falling))
    means = falling.cumsum(dtype=np.float64)[counts - 1] / counts
    variances = (falling**2).cumsum(dtype=np.float64)[counts - 1] / counts - means**2
    gaps = (means - falling[counts]) / np.sqrt(variances.clip(LEAST_SPREAD**2))
    gaps[means < LEAST_COSINE_APART] = 0  # or the least alike of all would pass for a gap, at great cost
    return float(falling[counts[gaps.argmax()] - 1]) if gaps.max() >= LEAST_GAP else None


def _sample(tracks: Ids) -> Ids:
    return tracks[:: 1 + len(tracks) // SAMPLED_TRACKS]
