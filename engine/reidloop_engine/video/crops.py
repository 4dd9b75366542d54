"""Choosing a few good crops of each track as the frames go by."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from reidloop_engine.data.images import MIN_SIDE, encode_jpeg
from reidloop_engine.data.listing import Mark
from reidloop_engine.data.masking import HEAD, Box, blur, head_region
from reidloop_engine.errors import ImageError
from reidloop_engine.video.frames import PARTLY_WHOLE, WHOLE, Floats, Follower, Frame, Sighting, areas

MAX_CROPS, FEW_CROPS = 8, 3
MIN_HEIGHT, MAX_SIDE = 24, 384
TRIES_AS_AGE_DOUBLES = 16
SHARPNESS_SIZE, LOOK_SIZE = (32, 80), (6, 16)
ALIKE_LEVELS = 4  # the mean difference of two thumbnails, of 255
BLURRED_SHARE = 0.5  # of the sharpness of the track's best crop


# Other people's heads in a crop. Only the frame tells where they are, so they are blurred as it is cut.


def other_heads(crop: Floats, others: Sequence[Floats]) -> Iterator[Box]:
    """In the crop's pixels, below the band at its top, which is masked wherever the crop is kept."""
    width, height = (crop[2:] - crop[:2]).tolist()
    band = head_region((width, height), tracked=True)[3]
    for other in others:
        left, top, right, bottom = (other - crop[[0, 1, 0, 1]]).tolist()
        chin = top + HEAD[3] * (bottom - top)
        left, top, right, bottom = max(left, 0), max(top, band), min(right, width), min(chin, height)
        if min(right - left, bottom - top) > 1:
            yield left, top, right, bottom


def hide_other_heads(picture: Image.Image, crop: Floats, others: Sequence[Floats]) -> Image.Image:
    """`picture` is the box `crop` of a frame, at any scale."""
    scale = picture.height / float(crop[3] - crop[1])
    for left, top, right, bottom in other_heads(crop, others):
        picture = blur(picture, (scale * left, scale * top, scale * right, scale * bottom))
    return picture


# Keeping a few sharp, whole and different crops of a track, however long it is.


@dataclass(frozen=True)
class Crop:
    frame: int
    box: Floats
    jpeg: bytes
    whole: float
    sharpness: float
    look: Floats  # a thumbnail
    seconds: float = 0


@dataclass
class Passage:
    """One track, as far as it has been seen."""

    track: int
    first_frame: int
    last_frame: int = 0
    _crops: list[Crop] = field(default_factory=list)
    _next_try: int = 0
    _ends: list[tuple[float, Floats]] = field(default_factory=list)  # the first and last seconds and boxes
    _frame_size: tuple[int, int] = (0, 0)

    def see(self, frame: Frame, sighting: Sighting, in_frame: Sequence[Sighting] = ()) -> None:
        if sighting.is_guess:
            return
        self.last_frame, now = frame.number, (frame.seconds, sighting.box)
        self._ends = [self._ends[0] if self._ends else now, now]
        if frame.number < self._next_try or not (crop := _cut(frame, sighting, in_frame)):
            return
        self._next_try = frame.number + (frame.number - self.first_frame) // TRIES_AS_AGE_DOUBLES
        self._frame_size = frame.picture.size
        self._crops.append(crop)
        if len(self._crops) > MAX_CROPS:
            del self._crops[int(np.argmin(_worth(self._crops)))]

    def crops(self) -> list[Crop]:
        """A crop that is flawed, or like another, stays only where the track has few."""
        kept = list(self._crops)
        while len(kept) > FEW_CROPS and (spare := np.flatnonzero(_penalties(kept) < 1)).size:
            del kept[spare[_worth(kept)[spare].argmin()]]
        return kept

    def marks(self, crop: Crop, *, is_timed: bool) -> Iterator[Mark]:
        """Of the crop, and of the track's first and last sightings."""
        for seconds, box in ((crop.seconds, crop.box), *self._ends):
            inside = box.clip(0, np.tile(self._frame_size, 2)).tolist()
            left, top, right, bottom = map(round, inside)
            yield Mark(round(seconds, 3) if is_timed else None, (left, top, right - left, bottom - top))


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
    return Crop(frame.number, inside, jpeg, whole, _sharpness(picture), look, frame.seconds)


def _sharpness(picture: Image.Image) -> float:
    """The spread of the Laplacian, at one size, so that a crop with few pixels counts as blurred."""
    grey = np.asarray(picture.convert("L").resize(SHARPNESS_SIZE, Image.Resampling.BILINEAR), np.float32)
    laplacian = np.diff(grey, 2, axis=0)[:, 1:-1] + np.diff(grey, 2, axis=1)[1:-1]
    return 0.1 + float(laplacian.std())


# From frames to finished tracks. Only the tracks in view are held in memory.


def passages(frames: Iterable[Frame], follower: Follower, notes: list[str]) -> Iterator[Passage]:
    """Those with enough crops, each as soon as it is over."""
    return (one for one in _finished(frames, follower, notes) if len(one.crops()) >= follower.min_crops)


def _finished(frames: Iterable[Frame], follower: Follower, notes: list[str]) -> Iterator[Passage]:
    in_view: dict[int, Passage] = {}
    faults, first_fault = 0, ""
    for frame in frames:
        try:
            for sighting in (in_frame := follower.sightings(frame)):
                passage = in_view.setdefault(sighting.track, Passage(sighting.track, frame.number))
                passage.see(frame, sighting, in_frame)
        except ImageError as fault:
            faults, first_fault = faults + 1, first_fault or str(fault)
        for track in [track for track in in_view if follower.is_over(track)]:
            yield in_view.pop(track)
    yield from in_view.values()
    if faults:
        notes.append(f"{faults} frames were passed over, such as {first_fault}")
