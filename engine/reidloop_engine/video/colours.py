"""Noticing that a track has passed to someone else, which the boxes alone do not show."""

import numpy as np
from PIL import Image

from reidloop_engine.video.boxes import Floats

LEVELS = np.linspace(0, 255, 6, dtype=np.float32)
PATCH = (12, 32)
MAX_CHANGE = 0.37  # lower gives purer tracks, and more of them for each passage
MEMORY = 0.7  # the share of a track's colours that each new sighting leaves in place


def colours_in(picture: Image.Image, box: Floats) -> Floats:
    """A histogram each for the upper and the lower body, of the box's middle, where least is background."""
    left, top, right, bottom = box.tolist()
    width, height = right - left, bottom - top
    middle = (left + width / 5, top + height / 7, right - width / 5, bottom - height / 10)
    halves = np.asarray(picture.crop(middle).resize(PATCH), np.float32).reshape(2, -1, 3)
    # Each pixel is shared between its two nearest levels, so that a little more light moves little.
    red, green, blue = (1 - np.abs(halves[..., None] - LEVELS) / LEVELS[1]).clip(0).transpose(2, 0, 1, 3)
    counts = np.einsum("hpr,hpg,hpb->hrgb", red, green, blue).reshape(2, -1)
    return np.asarray(counts / counts.sum(axis=1, keepdims=True), np.float32)


def change(before: Floats, after: Floats) -> float:
    """Hellinger's distance, from 0 to 1, of the half that has changed more."""
    return float(np.sqrt((1 - np.sqrt(before * after).sum(axis=1)).clip(0)).max())
