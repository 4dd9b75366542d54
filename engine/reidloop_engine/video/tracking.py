"""Following people: which frames and regions the detector sees, and whose each of its boxes is."""

import math
from collections.abc import Iterable, Iterator
from itertools import count, groupby, islice

import numpy as np
import numpy.typing as npt
from PIL import Image
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

from reidloop_engine.errors import ImageError
from reidloop_engine.video.crops import Passage, passages
from reidloop_engine.video.detector_files import DEFAULT_MEGAPIXELS, Look
from reidloop_engine.video.frames import (
    PARTLY_WHOLE,
    Detect,
    Floats,
    Frame,
    Sighting,
    areas,
    shared_areas,
    unshared,
)

STEP = 0.22  # how far the quicker people may move between two looks, in their own heights
FIRST_GAP, MAX_GAP = 2, 8  # in frames
MAX_SECONDS = 0.3
GLANCE_PIXELS = 192 * 108  # with the default megapixels. More of those are for smaller people
CHANGED_LEVELS, CHANGED_PIXELS = 16, 12
MARGIN, LEAST_MARGIN = 0.12, 0.015  # round what moved: of its height, and of the frame's
BATCH = 8  # looks, on a GPU
FRAMES_AHEAD = 32  # are held in memory, at most, to fill a batch

SURE = 0.9  # the confidence that starts a track, and that a crop needs
DOUBTFUL = 0.5
CLEAR_TO_START = 0.7
LEAST_SIDE = 4  # in pixels
EDGE = 0.005  # of the frame's size: a box that comes nearer may show part of a person

LEVELS = np.linspace(0, 255, 6, dtype=np.float32)
PATCH, BANDS = (12, 36), 3
MEMORY = 0.8  # the share of a track's colours that each new sighting leaves in place

# Standard deviations, across and down, in a person's heights and in looks.
BOX_ERROR = np.array([0.06, 0.05])
FIRST_SPEED = np.array([0.3, 0.15])
TURNING = np.array([0.06, 0.03])
HEIGHT_ERROR = 0.1  # of its logarithm
# The cost of giving a box to a track is a negative log-likelihood, with these terms beside that of its place.
COLOUR_COST, USUAL_CHANGE = 30.0, 0.25
HIDDEN_COST, DOUBT_COST, MOST_COST = 1.0, 3.0, 9.0
LOOKS_TO_WAIT = 12  # for someone who is hidden
# A thing is somebody once so many looks, or all, have found it so many of its widths from its first place.
LOOKS_AWAY, LEAST_TRAVEL = 2, 0.3
NO_TRACK = 0
STILL_FRAMES = 30  # a shorter track that never moved is a stray detection, which needs no warning


# What the detector sees. It takes nearly all of the time, so as little as tracking allows.


class Lookout:
    """A stated frame rate can be wrong, so the gap between looks follows how far people really move."""

    def __init__(self, megapixels: float | None) -> None:
        self._detail = megapixels and max(1.0, megapixels / DEFAULT_MEGAPIXELS)
        self._gap = float(FIRST_GAP)
        self._due_number, self._due_seconds = -MAX_GAP, 0.0
        self._seen_number = 0
        self._glance: npt.NDArray[np.int16] | None = None
        self._found: Floats = np.zeros((0, 5), np.float32)

    def plan(self, frame: Frame, *, whole: bool = False) -> Look | None:
        """Gives a look at the frame if one is due, and something has moved since the last."""
        passed = frame.number - self._due_number
        if passed <= 0 or (
            passed < round(self._gap) and abs(frame.seconds - self._due_seconds) < MAX_SECONDS
        ):
            return None
        picture = frame.picture
        self._due_number, self._due_seconds = frame.number, frame.seconds
        if not len(moved := self._moved(picture)):
            return None
        region, shortest = (_all_of(picture), 1.0) if whole else self._around(moved, picture)
        look = Look.at(frame, region, shortest)
        look.picture = picture
        return look

    def saw(self, look: Look, found: Floats) -> Floats:
        """Gives all the frame's boxes. Nothing has moved outside the look's region, so those there stay."""

        def are_inside(boxes: Floats) -> npt.NDArray[np.bool_]:
            return shared_areas(boxes, look.region[None])[:, 0] > areas(boxes) / 2

        found = found[are_inside(found)]
        self._adapt(found[found[:, 4] >= SURE], look.number - self._seen_number)
        self._found = np.concatenate([found, self._found[~are_inside(self._found)]])
        self._seen_number = look.number
        return self._found

    def _moved(self, picture: Image.Image) -> Floats:
        """Gives a box round each patch that has changed. Slow changes add up until they count."""
        if not self._detail:
            return _all_of(picture)[None]
        factor = max(1, int(math.sqrt(math.prod(picture.size) / GLANCE_PIXELS / self._detail)))
        glance = np.asarray(picture.reduce(factor), np.int16)
        if self._glance is None or self._glance.shape != glance.shape:
            self._glance = glance
            return _all_of(picture)[None]
        changed = np.abs(glance - self._glance).max(axis=2) > CHANGED_LEVELS
        patches, number = ndimage.label(ndimage.maximum_filter(changed, (5, 3)))
        patches *= changed
        sizes, boxes = np.bincount(patches.ravel(), minlength=number + 1)[1:], []
        for size, (rows, columns) in zip(sizes, ndimage.find_objects(patches), strict=True):
            if size >= CHANGED_PIXELS:
                self._glance[rows, columns] = glance[rows, columns]
                boxes.append((columns.start, rows.start, columns.stop, rows.stop))
        return factor * np.array(boxes, np.float32).reshape(-1, 4)

    def _around(self, moved: Floats, picture: Image.Image) -> tuple[Floats, float]:
        """Gives the region to look at, and the height of the smallest person who may be there.

        Someone may have moved only an arm, so it takes in all of the people whom a patch touches.
        """
        known = self._found[self._found[:, 4] >= DOUBTFUL, :4]
        touching = shared_areas(moved, known) > 0
        # A patch that touches nobody may be a crowd, and so be several people high.
        heights = np.r_[_heights(moved[~touching.any(axis=1)]) / 3, _heights(known)]
        boxes = np.concatenate([moved, known[touching.any(axis=0)]])
        boxes += np.maximum(MARGIN * _heights(boxes), LEAST_MARGIN * picture.height)[:, None] * [-1, -1, 1, 1]
        region = np.r_[boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)]
        return region.clip(0, np.tile(picture.size, 2)).astype(np.float32), max(float(heights.min()), 1)

    def _adapt(self, boxes: Floats, frames_passed: int) -> None:
        """Measures to the nearest earlier box, since the tracker would lose just those who are too quick."""
        earlier = self._found[self._found[:, 4] >= SURE]
        if len(earlier) and len(boxes):
            shifts = _centres(boxes)[:, None] - _centres(earlier)[None]
            moved = np.linalg.norm(shifts, axis=2).min(axis=1) / _heights(boxes).clip(1)
            fitting = (
                min(frames_passed, MAX_GAP) * STEP / max(float(np.quantile(moved.clip(max=1), 0.7)), 0.01)
            )
            self._gap = float(np.clip(fitting, max(self._gap * 0.7, 1), min(self._gap * 1.3, MAX_GAP)))
        elif not len(boxes):
            self._gap = max(self._gap, min(self._gap * 1.3, MAX_GAP / 2))


def _centres(boxes: Floats) -> Floats:
    return (boxes[..., :2] + boxes[..., 2:4]) / 2


def _heights(boxes: Floats) -> Floats:
    return boxes[..., 3] - boxes[..., 1]


def _all_of(picture: Image.Image) -> Floats:
    return np.array([0, 0, *picture.size], np.float32)


# What tells two people apart where their paths cross.


def colours_in(picture: Image.Image, box: Floats) -> Floats:
    """Gives a histogram for each band of the box's middle, where least is background."""
    left, top, right, bottom = box.tolist()
    width, height = right - left, bottom - top
    middle = (left + width / 4, top + height / 10, right - width / 4, bottom - height / 10)
    bands = np.asarray(picture.crop(middle).resize(PATCH), np.float32).reshape(BANDS, -1, 3)
    # Each pixel is shared between its two nearest levels, so that a little more light moves little.
    # The root gives more levels to dark colours, which most clothes have.
    shares = (1 - np.abs(np.sqrt(255 * bands)[..., None] - LEVELS) / LEVELS[1]).clip(0)
    red, green, blue = shares.transpose(2, 0, 1, 3)
    counts = ((red[..., None] * green[..., None, :]).reshape(*red.shape[:2], -1).mT @ blue).reshape(BANDS, -1)
    return np.asarray(counts / counts.sum(axis=1, keepdims=True), np.float32)


def change(before: Floats, after: Floats) -> Floats:
    """Gives Hellinger's distance, from 0 to 1, over all bands."""
    return np.asarray(np.sqrt((1 - np.sqrt(before * after).sum(axis=-1)).clip(0).mean(axis=-1)), np.float32)


class Followed:
    """One track, with a Kalman filter for each axis of its centre. Its time is counted in looks."""

    def __init__(self, track: int, box: Floats, colours: Floats) -> None:
        self.track, self.colours, self.missed = track, colours, 0
        self.centre, self.speed, self.size = _centres(box).astype(float), np.zeros(2), box[2:] - box[:2]
        self._origin, self._gap = box, float(FIRST_GAP)
        self._looks = self._looks_away = 0  # after the first
        self._variance, self._covariance = (BOX_ERROR * self.size[1]) ** 2, np.zeros(2)
        self._speed_variance = (FIRST_SPEED * self.size[1]) ** 2

    def predict(self, frames: int) -> None:
        """After a long gap, nothing in view has moved meanwhile. But someone who is hidden may have."""
        steps = math.ceil(frames / MAX_GAP) if self.missed else 1
        for _ in range(min(steps, LOOKS_TO_WAIT + 1)):
            self._step(min(frames / steps, MAX_GAP))

    def _step(self, gap: float) -> None:
        turning = (TURNING * self.size[1]) ** 2
        self.speed, self._gap = self.speed * gap / self._gap, gap
        self.centre = self.centre + self.speed
        self._variance = self._variance + 2 * self._covariance + self._speed_variance + turning / 3
        self._covariance = self._covariance + self._speed_variance + turning / 2
        self._speed_variance = self._speed_variance + turning
        self.missed += 1

    def costs(self, boxes: Floats, colours: Floats, clear: Floats) -> Floats:
        """The colours of a box count as far as it is clear of others."""
        error = (BOX_ERROR * self.size[1]) ** 2
        spread = self._variance + error
        place = ((_centres(boxes) - self.centre) ** 2 / spread + np.log(spread / error)).sum(axis=1) / 2
        height = np.log1p((np.log(_heights(boxes) / self.size[1]) / HEIGHT_ERROR) ** 2 / 2)
        look = COLOUR_COST * clear * (change(self.colours, colours) - USUAL_CHANGE)
        return np.asarray(place + height + look + HIDDEN_COST * (self.missed > 1), np.float32)

    def see(self, box: Floats, colours: Floats, clear: float) -> None:
        spread = self._variance + (BOX_ERROR * self.size[1]) ** 2 / max(clear, 0.25)
        surprise, gain, speed_gain = (
            _centres(box) - self.centre,
            self._variance / spread,
            self._covariance / spread,
        )
        self.centre, self.speed = self.centre + gain * surprise, self.speed + speed_gain * surprise
        self._speed_variance = self._speed_variance - speed_gain * self._covariance
        self._variance, self._covariance = (1 - gain) * self._variance, (1 - gain) * self._covariance
        self.size = self.size + max(clear, 0.25) / 2 * (box[2:] - box[:2] - self.size)
        self.colours = self.colours + (1 - MEMORY) * clear**2 * (colours - self.colours)
        self.missed = 0
        self._looks += 1
        self._looks_away += _has_left(self._origin, box)

    @property
    def has_moved(self) -> bool:
        return self._looks_away >= LOOKS_AWAY or self._looks_away == self._looks > 0


def _has_left(origin: Floats, box: Floats) -> bool:
    """Both of two opposite sides must have shifted, since a passer-by who hides part of a thing moves one."""
    shifts = np.abs(box - origin).reshape(2, 2).min(axis=0)
    return bool(shifts.max() > LEAST_TRAVEL * (origin[2:] - origin[:2]).min())


class FoundTracks:
    """Gives each box to the track whose path, height and colours it fits best."""

    min_crops = 2  # one alone is most often a false detection

    def __init__(self, detect: Detect, megapixels: float | None = DEFAULT_MEGAPIXELS) -> None:
        """`megapixels` are the detector's. With None its boxes cost nothing, and need no sign of movement."""
        self._detect, self._lookout = detect, Lookout(megapixels)
        self._followed: list[Followed] = []
        self._numbers = count(1)
        self._unmoved = {NO_TRACK}
        self._number = 0

    def people(self, frames: Iterable[Frame], notes: list[str]) -> Iterator[Passage]:
        """Gives the tracks that moved at some time. A cone can look like a person, but it stays put."""
        things = 0
        for passage in passages(frames, self, notes):
            if self.never_moved(passage.track):
                things += passage.last_frame - passage.first_frame > STILL_FRAMES
            else:
                yield passage
        if things:
            notes.append(f"tracks that never moved were left out as nobody ({things})")

    def in_batches(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Plans looks ahead, for a GPU. They are of whole frames, since the people are not yet known."""
        rest = iter(frames)
        while ahead := [*map(self._planned, islice(rest, FRAMES_AHEAD))]:
            looks = (one for one in ahead if isinstance(one, Look) and one.region.any())
            for _, of_one_size in groupby(looks, lambda look: look.picture.size):
                for first in of_one_size:
                    first.batched = [*islice(of_one_size, BATCH - 1)]  # noqa: B031
            yield from ahead

    def sightings(self, frame: Frame) -> list[Sighting]:
        if not (look := frame if isinstance(frame, Look) else self._lookout.plan(frame)):
            return []
        picture = look.picture
        found = self._lookout.saw(look, self._detect(look))
        found = found[(found[:, 2:4] - found[:, :2]).min(axis=1) >= LEAST_SIDE]
        colours = np.reshape(
            [colours_in(picture, box) for box in found[:, :4]], (-1, BANDS, len(LEVELS) ** 3)
        )
        return self.follow(look.number, found, colours, picture.size)

    def follow(self, number: int, found: Floats, colours: Floats, size: tuple[int, int]) -> list[Sighting]:
        for one in self._followed:
            one.predict(number - self._number)
        # Whoever comes after a long quiet is not the one who was last hidden there.
        self._followed = [one for one in self._followed if one.missed <= LOOKS_TO_WAIT + 1]
        self._number = number
        boxes, is_sure = found[:, :4], found[:, 4] >= SURE
        clear = np.full(len(boxes), DOUBTFUL, np.float32)
        clear[is_sure] = unshared(boxes[is_sure])
        owners = self._assign(boxes, colours, clear, is_sure)
        for place, one in owners.items():
            one.see(boxes[place], colours[place], float(clear[place]))
        self._followed = [one for one in self._followed if not _is_lost(one, size)]
        for place in np.flatnonzero(is_sure & (clear >= CLEAR_TO_START)).tolist():
            if place not in owners:
                owners[place] = Followed(next(self._numbers), boxes[place], colours[place])
                self._followed.append(owners[place])
                self._unmoved.add(owners[place].track)
        self._unmoved -= {one.track for one in owners.values() if one.has_moved}
        usable = (clear * is_sure * _off_the_edge(boxes, size)).tolist()
        # Two tracks that share a frame count as two people, so only a clear box may prolong one.
        tracked = [
            Sighting(one.track, boxes[place], usable[place], is_guess=usable[place] < PARTLY_WHOLE)
            for place, one in owners.items()
        ]
        # Someone who is too hidden to start a track still has a head to blur in the others' crops.
        is_sure[[*owners]] = False
        return tracked + [Sighting(NO_TRACK, box, 0, is_guess=True) for box in boxes[is_sure]]

    def is_over(self, track: int) -> bool:
        return all(one.track != track for one in self._followed)

    def never_moved(self, track: int) -> bool:
        return track in self._unmoved

    def _planned(self, frame: Frame) -> Frame:
        try:
            return self._lookout.plan(frame, whole=True) or frame
        except ImageError:  # it is raised again, and noted, when this look's turn comes
            return Look.at(frame, np.zeros(4, np.float32), 1)

    def _assign(
        self, boxes: Floats, colours: Floats, clear: Floats, is_sure: npt.NDArray[np.bool_]
    ) -> dict[int, Followed]:
        """Gives the tracks by the places of their boxes."""
        costs = np.reshape(
            [one.costs(boxes, colours, clear) for one in self._followed], (len(self._followed), len(boxes))
        )
        costs = (costs + DOUBT_COST * ~is_sure).clip(max=MOST_COST)
        pairs = zip(*linear_sum_assignment(costs), strict=True)
        return {int(place): self._followed[row] for row, place in pairs if costs[row, place] < MOST_COST}


def _is_lost(followed: Followed, size: tuple[int, int]) -> bool:
    """Someone who has left the frame is not waited for, or the next to come would be taken for them."""
    is_outside = bool((followed.centre < 0).any() or (followed.centre > size).any())
    return followed.missed > (0 if is_outside else LOOKS_TO_WAIT)


def _off_the_edge(boxes: Floats, size: tuple[int, int]) -> Floats:
    sides = np.array(size)
    inside = ((boxes[:, :2] > EDGE * sides) & (boxes[:, 2:] < (1 - EDGE) * sides)).all(axis=1)
    return np.where(inside, 1, 0.6).astype(np.float32)
