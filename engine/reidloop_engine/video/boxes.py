"""Boxes round people: left, top, right and bottom, in pixels from 0."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import numpy.typing as npt

from reidloop_engine.video.frames import Frame

Floats = npt.NDArray[np.float32]
Detect = Callable[[Frame], Floats]  # a row for each person: the box, and a confidence from 0 to 1
WHOLE, PARTLY_WHOLE = 0.75, 0.4  # below the second, a sighting gives no crop


class Sighting(NamedTuple):
    track: int
    box: Floats
    clear: float  # from 0 to 1: how sure it is that the box shows one whole person


class Follower(Protocol):
    """Says who is where, for the frames of one recording in their order."""

    min_crops: int  # a track with fewer is dropped

    def sightings(self, frame: Frame) -> list[Sighting]: ...

    def is_over(self, track: int) -> bool:
        """Whether no later frame can show it."""


def areas(boxes: Floats) -> Floats:
    return np.asarray((boxes[..., 2:4] - boxes[..., :2]).clip(0).prod(axis=-1), np.float32)


def shared_areas(boxes: Floats, others: Floats) -> Floats:
    """A row for each of `boxes`, and a column for each of `others`."""
    starts = np.maximum(boxes[:, None, :2], others[None, :, :2])
    ends = np.minimum(boxes[:, None, 2:4], others[None, :, 2:4])
    return areas(np.concatenate([starts, ends], axis=2))


def unshared(boxes: Floats) -> Floats:
    """The share of each box that is not also another's. Someone who stands behind counts for half."""
    shares = shared_areas(boxes, boxes) / areas(boxes).clip(1)[:, None]
    np.fill_diagonal(shares, 0)
    behind = boxes[None, :, 3] < boxes[:, None, 3] - 0.05 * (boxes[:, None, 3] - boxes[:, None, 1])
    free: Floats = 1 - np.where(behind, shares / 2, shares).max(axis=1, initial=0)
    return free
