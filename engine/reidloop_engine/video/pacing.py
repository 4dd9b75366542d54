"""Which frames the detector sees. It takes nearly all of the time, so as few as tracking allows."""

import numpy as np
import numpy.typing as npt
from PIL import Image

from reidloop_engine.video.boxes import Floats
from reidloop_engine.video.frames import Frame

STEP = 0.2  # how far the quicker people may move between two looks, in their own heights
FIRST_GAP, MAX_GAP = 2, 8  # in frames
MAX_SECONDS = 0.3
GLANCE_SIZE = (192, 144)
CHANGED_LEVELS, CHANGED_PIXELS = 12, 4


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
