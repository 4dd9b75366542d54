"""Finding the tracks that look alike, without a matrix of all pairs, and scoring them against chance."""

from typing import NamedTuple

import numpy as np

from reidloop_engine.search import Ids, Vectors, unit_rows
from reidloop_engine.search.flat import camera_means

CHUNK_CELLS = 2**23
CAMERA_PRIOR = 5  # a camera with this many tracks goes half by its own mean, and half by the site's
VARIATION_PRIOR = 0.5  # of the mean variance, added in every direction

NEIGHBOURS = 32
CAMERA_RIVALS, SITE_RIVALS = 3, 10
SITE_SHARE = 0.25
SAMPLED_TRACKS = 2000


def centre_cameras(vectors: Vectors, cameras: Ids, weights: Vectors) -> Vectors:
    """Take out what all tracks of a camera share: its light, its angle and its background."""
    sums, overall = sum_vectors(vectors * weights[:, None], cameras), weights @ vectors / weights.sum()
    means = camera_means(sums, np.bincount(cameras, weights), overall, CAMERA_PRIOR)
    return unit_rows(vectors - means[cameras])


def nearest(vectors: Vectors, count: int) -> tuple[Vectors, Ids]:
    """The similarities and the numbers of each track's `count` nearest others, nearest first."""
    similarities, numbers = (
        np.empty((len(vectors), count), np.float32),
        np.empty((len(vectors), count), np.int64),
    )
    chunk = max(1, CHUNK_CELLS // len(vectors))
    for start in range(0, len(vectors), chunk):
        rows = slice(start, start + chunk)
        block = vectors[rows] @ vectors.T
        np.fill_diagonal(block[:, rows], -np.inf)
        best = np.argpartition(block, -count, axis=1)[:, -count:]
        numbers[rows] = np.take_along_axis(best, np.argsort(-np.take_along_axis(block, best, 1), 1), 1)
        similarities[rows] = np.take_along_axis(block, numbers[rows], 1)
    return similarities, numbers


def discount_variation(vectors: Vectors, variation: Vectors) -> Vectors:
    """Shrink the directions in which the crops of one track differ: pose and framing, and not identity.

    `variation` has a row for each crop: its vector less its track's mean.
    """
    strengths, directions = np.linalg.eigh(variation.T @ variation)
    scales = np.sqrt(strengths.clip(0) / max(strengths.mean(), 1e-6) + VARIATION_PRIOR)
    return unit_rows(vectors @ (directions / scales) @ directions.T)


def mean_vectors(vectors: Vectors, groups: Ids) -> Vectors:
    """A unit vector for each of the groups, which are numbered from 0."""
    return unit_rows(sum_vectors(vectors, groups))


def sum_vectors(vectors: Vectors, groups: Ids) -> Vectors:
    sums = np.zeros((groups.max() + 1, vectors.shape[1]), np.float32)
    np.add.at(sums, groups, vectors)
    return sums


def pair_cosines(vectors: Vectors, first: Ids, second: Ids) -> Vectors:
    parts = np.array_split(np.stack([first, second]), 1 + len(first) // 4096, axis=1)  # to bound RAM
    return np.concatenate([np.vecdot(vectors[one], vectors[other]) for one, other in parts])


# How much more alike two tracks are than chance would make them. It needs no threshold on the cosine.


class Margins(NamedTuple):
    """Each pair of neighbours, once."""

    first: Ids
    second: Ids
    values: Vectors
    closeness: float  # the share of a track's nearest that those have among their own nearest


def measure_margins(vectors: Vectors, cameras: Ids) -> Margins:
    """A pair's similarity, less what each of the two reaches with its nearest tracks.

    Those are taken mostly from the other's camera, since some cameras see more alike than others.
    """
    similarities, numbers = nearest(vectors, min(NEIGHBOURS, len(vectors) - 1))
    first, second = np.repeat(np.arange(len(vectors)), numbers.shape[1]), numbers.ravel()
    pairs = np.minimum(first, second) * len(vectors) + np.maximum(first, second)
    once = np.unique(pairs, return_index=True)[1]
    first, second = first[once], second[once]

    def level(tracks: Ids, camera: Ids) -> Vectors:
        total, found = np.zeros(len(tracks), np.float32), np.zeros(len(tracks), np.int8)
        for similarity, number in zip(similarities.T, numbers.T, strict=True):
            is_rival = (cameras[number][tracks] == camera) & (found < CAMERA_RIVALS)
            total += is_rival * similarity[tracks]
            found += is_rival
        in_camera = (total + (CAMERA_RIVALS - found) * similarities[tracks, -1]) / CAMERA_RIVALS
        in_site = similarities[:, :SITE_RIVALS].mean(1)[tracks]
        mixed: Vectors = (1 - SITE_SHARE) * in_camera + SITE_SHARE * in_site
        return mixed

    levels = (level(first, cameras[second]) + level(second, cameras[first])) / 2
    return Margins(first, second, similarities.ravel()[once] - levels, _closeness(numbers[:, :SITE_RIVALS]))


def _closeness(numbers: Ids) -> float:
    sample = numbers[:: 1 + len(numbers) // SAMPLED_TRACKS]
    return float((numbers[sample][..., None] == sample[:, None, None]).any(-1).mean())
