"""A recording's frames, from a video or from numbered images, and the boxes round the people in them."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np
import numpy.typing as npt
from PIL.Image import Image

from reidloop_engine.data import images
from reidloop_engine.data.archives import File, Files
from reidloop_engine.errors import DataError, ImageError

MAX_NUMBER_IN_NAME = 10**8  # a larger one is a time of day

Floats = npt.NDArray[np.float32]
WHOLE, PARTLY_WHOLE = 0.75, 0.4  # below the second, a sighting gives no crop


@dataclass
class Frame:
    number: int  # from 1, as in MOT files
    seconds: float  # from the recording's start, by the given rate or else the file's; 0 for images with none
    share: float  # of the recording, up to here
    load: Callable[[], Image]
    stretch: tuple[float, float] = (1, 1)  # of the picture's width and height, which made its pixels square

    @cached_property
    def picture(self) -> Image:
        """Upright, in RGB, and of one size all through a video. Most frames are never asked for it."""
        return self.load()


def image_frames(files: Files, paths: Sequence[str], rate: float | None = None) -> Iterator[Frame]:
    """An image that does not decode raises ImageError when its picture is asked for."""
    for done, (number, path) in enumerate(_numbered(paths), 1):
        yield Frame(
            number,
            (number - 1) / rate if rate else 0.0,
            done / len(paths),
            partial(_decode, files[path], path),
        )


def _numbered(paths: Sequence[str]) -> list[tuple[int, str]]:
    """By the number that ends each name, so that a missing image shifts no other. Or else in order."""
    digits = {path: [int(run) for run in re.findall(r"[0-9]+", posixpath.basename(path))] for path in paths}
    ordered = sorted(paths, key=lambda path: (digits[path], path))
    numbers = [digits[path][-1] for path in ordered if digits[path]]
    if len(numbers) < len(paths) or numbers != sorted(set(numbers)) or numbers[-1] > MAX_NUMBER_IN_NAME:
        return list(enumerate(ordered, 1))
    return [(number + (numbers[0] == 0), path) for number, path in zip(numbers, ordered, strict=True)]


def _decode(file: File, path: str) -> Image:
    try:
        return images.decode(file.read(images.MAX_BYTES))
    except DataError as fault:
        raise ImageError(f"{path}: {fault}") from None


# Boxes round people: left, top, right and bottom, in pixels from 0.


Detect = Callable[[Frame], Floats]  # a row for each person: the box, and a confidence from 0 to 1


class Sighting(NamedTuple):
    track: int
    box: Floats
    clear: float  # from 0 to 1: how sure it is that the box shows one whole person
    is_guess: bool = False  # the box may be someone else's, so it does not lengthen the track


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
