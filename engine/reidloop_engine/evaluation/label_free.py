"""Scoring on held-out tracks, by what is known without labels and without the model's own links.

The two ends of a track are one person, and two tracks in one frame are two.
"""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.errors import DataError
from reidloop_engine.evaluation.calibration import Calibration, calibrate_on
from reidloop_engine.evaluation.metrics import Scores, shortened
from reidloop_engine.linking.constraints import are_beside
from reidloop_engine.linking.site import Passage, cameras_and_times, passages_of
from reidloop_engine.search import Vectors

STRANGERS = 100  # so that the score does not depend on the size of the set
PAIRS_SHOWN = 4
Pairs = npt.NDArray[np.bool_]


@dataclass(frozen=True)
class StrangerPair:
    first: int  # their places in the set
    second: int
    similarity: float


@dataclass(frozen=True)
class Cause:
    """What lowered one track's score: pairs of strangers that are as alike as its two ends."""

    camera_gain: float  # what sharing a camera adds to any pair, and is taken off the ends' similarity
    strangers_ahead: float  # in percent of all pairs of strangers
    pairs: list[StrangerPair]  # a few of those, evenly spread from the most alike to the least


def has_tracks_to_score(images: ImageSet) -> bool:
    return len(whole_tracks(images)) > 1


def score_tracks(images: ImageSet, vectors: Vectors, enrolled: Vectors) -> Scores:
    ranks = TrackRanking(images, vectors, enrolled).ranks
    score = 100 * float((1 / ranks).mean())
    rank1, rank5, rank10 = (100 * float((ranks < k + 1).mean()) for k in (1, 5, 10))
    calibration = calibrate_tracks(images, vectors)
    return Scores(score, rank1, rank5, rank10, score, calibration.threshold() if calibration else 1.0)


class TrackRanking:
    """A track's first crop seeks its last among STRANGERS others, who are as alike as the site's strangers.

    Both ends share a camera, so the match gives up what sharing a camera adds to any pair. Without that, a
    model that has learned the cameras would score well.
    """

    def __init__(self, images: ImageSet, vectors: Vectors, enrolled: Vectors) -> None:
        if not has_tracks_to_score(images):
            raise DataError("Fewer than two held-out tracks have two crops, so nothing can be scored.")
        self.tracks = whole_tracks(images)
        self.firsts, self.lasts = np.array([(one.indices[0], one.indices[-1]) for one in self.tracks]).T
        self._similarities = similarities = vectors[self.firsts] @ enrolled[self.lasts].T
        beside, one_camera, two_cameras = _pairs(self.tracks)
        # Where no frames are known, two tracks of one camera are the next surest strangers.
        self._strangers = next(pairs for pairs in (beside, one_camera, two_cameras) if pairs.any())
        self._camera_gain = 0.0
        if one_camera.any() and two_cameras.any():
            self._camera_gain = max(0, similarities[one_camera].mean() - similarities[two_cameras].mean())
        self._matches = similarities.diagonal() - self._camera_gain
        strangers = np.sort(similarities[self._strangers])
        self._share_ahead = 1 - np.searchsorted(strangers, self._matches) / len(strangers)
        self.ranks: npt.NDArray[np.float64] = 1 + STRANGERS * self._share_ahead

    def cause(self, track: int) -> Cause:
        firsts, seconds = np.nonzero(self._strangers & (self._similarities >= self._matches[track]))
        similarities = self._similarities[firsts, seconds]
        places = np.linspace(0, len(similarities) - 1, min(PAIRS_SHOWN, len(similarities))).astype(int)
        pairs = [
            StrangerPair(
                int(self.firsts[firsts[one]]),
                int(self.lasts[seconds[one]]),
                round(float(similarities[one]), 3),
            )
            for one in np.argsort(-similarities)[places]
        ]
        return Cause(
            round(float(self._camera_gain), 3), shortened(100 * float(self._share_ahead[track])), pairs
        )


def calibrate_tracks(images: ImageSet, vectors: Vectors) -> Calibration | None:
    """On tracks that share a frame alone: one person among guessed strangers would raise every threshold."""
    tracks = passages_of(images)
    rows = [index for one in tracks for index in one.indices]
    owners = np.repeat(np.arange(len(tracks)), [len(one.indices) for one in tracks])
    strangers = np.triu(_pairs(tracks)[0])[np.ix_(owners, owners)]
    return calibrate_on([(vectors[rows] @ vectors[rows].T)[strangers]])


def whole_tracks(images: ImageSet) -> list[Passage]:
    return [one for one in passages_of(images) if len(one.indices) > 1]


def _pairs(tracks: list[Passage]) -> tuple[Pairs, Pairs, Pairs]:
    """Those that share a frame, those of one camera, and those of two."""
    (cameras, times), numbers = cameras_and_times(tracks), np.arange(len(tracks))
    two_tracks, one_camera = numbers[:, None] != numbers, cameras[:, None] == cameras
    return (
        are_beside(cameras, times, numbers[:, None], numbers) & two_tracks,
        one_camera & two_tracks,
        ~one_camera,
    )
