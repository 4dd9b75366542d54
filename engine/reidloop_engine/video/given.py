"""Following people by a MOT file."""

import numpy as np

from reidloop_engine.video.boxes import Floats, Sighting, unshared
from reidloop_engine.video.frames import Frame
from reidloop_engine.video.mot_file import Rows


def has_tracks(rows: Rows) -> bool:
    """A detector's file, such as `det.txt`, has the id -1 throughout."""
    return bool((rows["id"] >= 0).any()) or not len(rows)


class GivenBoxes:
    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._frames = np.ascontiguousarray(rows["frame"])

    def rows_in(self, frame: Frame) -> Rows:
        start, end = np.searchsorted(self._frames, [frame.number, frame.number + 1])
        return self._rows[start:end]


class GivenDetections(GivenBoxes):
    def __call__(self, frame: Frame) -> Floats:
        """Each detector has its own scale of confidence, so every box that it wrote is believed."""
        boxes = self.rows_in(frame)["box"]
        return np.column_stack([boxes, np.ones(len(boxes), np.float32)])


class GivenTracks(GivenBoxes):
    min_crops = 1

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows)
        ids, from_end = np.unique(rows["id"][::-1], return_index=True)
        self._last_frames = dict(zip(ids.tolist(), rows["frame"][::-1][from_end].tolist(), strict=True))
        self._now = 0

    def sightings(self, frame: Frame) -> list[Sighting]:
        self._now = frame.number
        rows = self.rows_in(frame)
        _, firsts = np.unique(rows["id"], return_index=True)  # a row may be written twice
        rows = rows[np.union1d(firsts, np.flatnonzero(rows["id"] < 0))]
        clear = np.fmin(rows["visible"], unshared(rows["box"]))
        return [
            Sighting(int(row["id"]), row["box"], float(share))
            for row, share in zip(rows, clear, strict=True)
            if row["id"] >= 0  # the tracker had not yet made up its mind
        ]

    def is_over(self, track: int) -> bool:
        return bool(self._now >= self._last_frames[track])
