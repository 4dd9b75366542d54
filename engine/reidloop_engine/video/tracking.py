"""Following people with a detector and Roboflow's `trackers`."""

from dataclasses import dataclass
from itertools import count

import numpy as np
import numpy.typing as npt
import supervision
from PIL import Image
from trackers import CBIoUTracker

from reidloop_engine.video.frames import PARTLY_WHOLE, Detect, Floats, Frame, Sighting, unshared

STEP = 0.2  # how far the quicker people may move between two looks, in their own heights
FIRST_GAP, MAX_GAP = 2, 8  # in frames
MAX_SECONDS = 0.3
GLANCE_SIZE = (192, 144)
CHANGED_LEVELS, CHANGED_PIXELS = 12, 4

LEVELS = np.linspace(0, 255, 6, dtype=np.float32)
PATCH = (12, 32)
MAX_CHANGE = 0.37  # lower gives purer tracks, and more of them for each passage
MEMORY = 0.7  # the share of a track's colours that each new sighting leaves in place

SURE = 0.9  # the confidence that starts a track, and that a crop needs
LOOKS_TO_WAIT = 3  # for someone who is hidden. A longer wait ends more tracks on someone else
EDGE = 0.005  # of the frame's size: a box that comes nearer may show part of a person


# Which frames the detector sees. It takes nearly all of the time, so as few as tracking allows.


class Pace:
    """A stated frame rate can be wrong, so the gap between looks follows how far people really move."""

    def __init__(self) -> None:
        self._gap = float(FIRST_GAP)
        self._number = -MAX_GAP
        self._seconds = 0.0
        self._frames_passed = 0
        self._glance: npt.NDArray[np.int16] | None = None
        self._boxes: Floats = np.zeros((0, 4), np.float32)

    def wants(self, frame: Frame) -> bool:
        """Whether the frame is due, and something has moved since the last one that was wanted."""
        passed = frame.number - self._number
        if passed < round(self._gap) and abs(frame.seconds - self._seconds) < MAX_SECONDS:
            return False
        self._number, self._seconds, self._frames_passed = frame.number, frame.seconds, passed
        glance = np.asarray(frame.picture.resize(GLANCE_SIZE, Image.Resampling.BOX), np.int16)
        if self._glance is not None:
            changed = np.abs(glance - self._glance).max(axis=2) > CHANGED_LEVELS
            if changed.sum() < CHANGED_PIXELS:
                return False
        self._glance = glance
        return True

    def saw(self, boxes: Floats) -> None:
        """Measured to the nearest earlier box, since the tracker would lose just those who are too quick."""
        earlier, self._boxes = self._boxes, boxes
        if len(earlier) and len(boxes):
            shifts = _centres(boxes)[:, None] - _centres(earlier)[None]
            moved = np.linalg.norm(shifts, axis=2).min(axis=1) / (boxes[:, 3] - boxes[:, 1]).clip(1)
            fitting = self._frames_passed * STEP / max(float(np.quantile(moved.clip(max=1), 0.7)), 0.01)
            self._gap = float(np.clip(fitting, max(self._gap * 0.7, 1), min(self._gap * 1.3, MAX_GAP)))
        elif not len(boxes):
            self._gap = max(self._gap, min(self._gap * 1.3, MAX_GAP / 2))


def _centres(boxes: Floats) -> Floats:
    return (boxes[:, :2] + boxes[:, 2:4]) / 2


# Noticing that a track has passed to someone else, which the boxes alone do not show.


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


@dataclass
class _Followed:
    track: int
    colours: Floats | None = None


class FoundTracks:
    """Buffered IoU (Yang et al., WACV 2023) matches boxes that have moved by most of their width."""

    min_crops = 2  # one alone is most often a false detection

    def __init__(self, detect: Detect) -> None:
        self._detect = detect
        self._pace = Pace()
        self._tracker = CBIoUTracker(
            lost_track_buffer=LOOKS_TO_WAIT, track_activation_threshold=SURE, high_conf_det_threshold=SURE
        )
        self._followed: dict[int, _Followed] = {}  # by the tracker's id
        self._numbers = count(1)

    def sightings(self, frame: Frame) -> list[Sighting]:
        if not self._pace.wants(frame):
            return []
        found = self._detect(frame)
        self._pace.saw(found[found[:, 4] >= SURE, :4])
        people = self._tracker.update(supervision.Detections(found[:, :4], confidence=found[:, 4]))
        alive = {track.tracker_id for track in self._tracker.tracks}
        self._followed = {key: one for key, one in self._followed.items() if key in alive}
        if people.tracker_id is None or people.confidence is None:
            return []
        counted = (people.tracker_id >= 0) | (people.confidence >= SURE)
        boxes = people.xyxy[counted].astype(np.float32)
        clear = unshared(boxes) * (people.confidence[counted] >= SURE) * _off_the_edge(boxes, frame)
        return [
            Sighting(self._track_of(key, frame, box, share), box, share)
            for key, box, share in zip(
                people.tracker_id[counted].tolist(), boxes, clear.tolist(), strict=True
            )
            if key >= 0
        ]

    def is_over(self, track: int) -> bool:
        return all(one.track != track for one in self._followed.values())

    def _track_of(self, key: int, frame: Frame, box: Floats, clear: float) -> int:
        """A new one where the colours jump: a track cut in two is linked again, and a mixed one misleads."""
        if key not in self._followed:
            self._followed[key] = _Followed(next(self._numbers))
        followed = self._followed[key]
        if clear >= PARTLY_WHOLE:
            before, now = followed.colours, colours_in(frame.picture, box)
            followed.colours = now
            if before is not None and change(before, now) > MAX_CHANGE:
                followed.track = next(self._numbers)
            elif before is not None:
                followed.colours = MEMORY * before + (1 - MEMORY) * now
        return followed.track


def _off_the_edge(boxes: Floats, frame: Frame) -> Floats:
    size = np.array(frame.picture.size)
    inside = ((boxes[:, :2] > EDGE * size) & (boxes[:, 2:] < (1 - EDGE) * size)).all(axis=1)
    return np.where(inside, 1, 0.6).astype(np.float32)
