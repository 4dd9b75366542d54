"""How much more alike two tracks are than chance would make them. It needs no threshold on the cosine."""

from typing import NamedTuple

import numpy as np

from reidloop_engine.index import Ids, Vectors
from reidloop_engine.linking.neighbours import nearest

NEIGHBOURS = 32
CAMERA_RIVALS, SITE_RIVALS = 3, 10
SITE_SHARE = 0.25
SAMPLED_TRACKS = 2000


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
