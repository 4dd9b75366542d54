"""Following people with a detector and Roboflow's `trackers`."""

from dataclasses import dataclass
from itertools import count

import numpy as np
import supervision
from trackers import CBIoUTracker

from reidloop_engine.video import colours
from reidloop_engine.video.boxes import PARTLY_WHOLE, Detect, Floats, Sighting, unshared
from reidloop_engine.video.frames import Frame
from reidloop_engine.video.pacing import Pace

SURE = 0.9  # the confidence that starts a track, and that a crop needs
LOOKS_TO_WAIT = 3  # for someone who is hidden. A longer wait ends more tracks on someone else
EDGE = 0.005  # of the frame's size: a box that comes nearer may show part of a person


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
            before, now = followed.colours, colours.colours_in(frame.picture, box)
            followed.colours = now
            if before is not None and colours.change(before, now) > colours.MAX_CHANGE:
                followed.track = next(self._numbers)
            elif before is not None:
                followed.colours = colours.MEMORY * before + (1 - colours.MEMORY) * now
        return followed.track


def _off_the_edge(boxes: Floats, frame: Frame) -> Floats:
    size = np.array(frame.picture.size)
    inside = ((boxes[:, :2] > EDGE * size) & (boxes[:, 2:] < (1 - EDGE) * size)).all(axis=1)
    return np.where(inside, 1, 0.6).astype(np.float32)
