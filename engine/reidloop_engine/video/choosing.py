"""Keeping a few sharp, whole and different crops of a track, however long it is."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from reidloop_engine.data.images import MIN_SIDE, encode_jpeg
from reidloop_engine.video.boxes import PARTLY_WHOLE, WHOLE, Floats, Sighting, areas
from reidloop_engine.video.bystanders import hide_other_heads
from reidloop_engine.video.frames import Frame

MAX_CROPS, FEW_CROPS = 8, 3
MIN_HEIGHT, MAX_SIDE = 24, 384
TRIES_AS_AGE_DOUBLES = 16
SHARPNESS_SIZE, LOOK_SIZE = (32, 80), (6, 16)
ALIKE_LEVELS = 4  # the mean difference of two thumbnails, of 255
BLURRED_SHARE = 0.5  # of the sharpness of the track's best crop


@dataclass(frozen=True)
class Crop:
    frame: int
    box: Floats
    jpeg: bytes
    whole: float
    sharpness: float
    look: Floats  # a thumbnail


@dataclass
class Passage:
    """One track, as far as it has been seen."""

    track: int
    first_frame: int
    last_frame: int = 0
    _crops: list[Crop] = field(default_factory=list)
    _next_try: int = 0

    def see(self, frame: Frame, sighting: Sighting, in_frame: Sequence[Sighting] = ()) -> None:
        self.last_frame = frame.number
        if frame.number < self._next_try or not (crop := _cut(frame, sighting, in_frame)):
            return
        self._next_try = frame.number + (frame.number - self.first_frame) // TRIES_AS_AGE_DOUBLES
        self._crops.append(crop)
        if len(self._crops) > MAX_CROPS:
            del self._crops[int(np.argmin(_worth(self._crops)))]

    def crops(self) -> list[Crop]:
        """A crop that is flawed, or like another, stays only where the track has few."""
        kept = list(self._crops)
        while len(kept) > FEW_CROPS and (spare := np.flatnonzero(_penalties(kept) < 1)).size:
            del kept[spare[_worth(kept)[spare].argmin()]]
        return kept


def _worth(crops: list[Crop]) -> Floats:
    """Each crop's quality, times the frames to its nearest neighbour, which spreads them over the track."""
    gaps = np.diff([crop.frame for crop in crops], prepend=-np.inf, append=np.inf)
    quality = np.array([crop.whole**2 * crop.sharpness for crop in crops])
    return np.asarray(quality * np.minimum(gaps[:-1], gaps[1:]) * _penalties(crops), np.float32)


def _penalties(crops: list[Crop]) -> Floats:
    sharp = BLURRED_SHARE * max(crop.sharpness for crop in crops)
    flawed = [crop.whole < WHOLE or crop.sharpness < sharp for crop in crops]
    looks = np.stack([crop.look for crop in crops]).reshape(len(crops), -1)
    alike = (np.abs(looks[:, None] - looks[None]).mean(axis=2) < ALIKE_LEVELS).sum(axis=1) > 1
    return np.select([flawed, alike], [1e-4, 1e-2], 1).astype(np.float32)


def _cut(frame: Frame, sighting: Sighting, in_frame: Sequence[Sighting]) -> Crop | None:
    if sighting.clear < PARTLY_WHOLE:
        return None
    inside = sighting.box.clip(0, np.tile(frame.picture.size, 2)).astype(np.float32)
    left, top, right, bottom = (round(float(side)) for side in inside)
    whole = min(sighting.clear, float(areas(inside) / areas(sighting.box).clip(1)))
    if whole < PARTLY_WHOLE or right - left < MIN_SIDE or bottom - top < MIN_HEIGHT:
        return None
    picture = frame.picture.crop((left, top, right, bottom))
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    if min(picture.size) < MIN_SIDE:
        return None
    look = np.asarray(picture.resize(LOOK_SIZE, Image.Resampling.BOX), np.float32)
    others = [one.box for one in in_frame if one.track != sighting.track]
    jpeg = encode_jpeg(hide_other_heads(picture, inside, others))
    return Crop(frame.number, inside, jpeg, whole, _sharpness(picture), look)


def _sharpness(picture: Image.Image) -> float:
    """The spread of the Laplacian, at one size, so that a crop with few pixels counts as blurred."""
    grey = np.asarray(picture.convert("L").resize(SHARPNESS_SIZE, Image.Resampling.BILINEAR), np.float32)
    laplacian = np.diff(grey, 2, axis=0)[:, 1:-1] + np.diff(grey, 2, axis=1)[1:-1]
    return 0.1 + float(laplacian.std())
