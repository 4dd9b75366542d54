"""What the detector has found so far, so that a video resumes without detecting again.

Tracking and choosing cost little and repeat exactly, so this is all that must be saved. It holds no pixels.
"""

import struct
from dataclasses import dataclass
from typing import IO

import numpy as np

from reidloop_engine.video.boxes import Detect, Floats
from reidloop_engine.video.frames import Frame

FORMAT = 1
HEAD = struct.Struct("<BqI")  # the format, the frame's number, and how many boxes follow
BOX_BYTES = 5 * 4


@dataclass
class Journal:
    """Reads on in `file` while it has the frames that are asked for, and from there detects and writes."""

    file: IO[bytes]
    detect: Detect

    def __call__(self, frame: Frame) -> Floats:
        start = self.file.tell()
        if len(head := self.file.read(HEAD.size)) == HEAD.size:
            version, number, count = HEAD.unpack(head)
            if (version, number) == (FORMAT, frame.number):
                return np.frombuffer(self.file.read(count * BOX_BYTES), "<f4").reshape(count, 5).copy()
        self.file.seek(start)
        self.file.truncate()
        boxes = self.detect(frame)
        self.file.write(HEAD.pack(FORMAT, frame.number, len(boxes)) + boxes.astype("<f4").tobytes())
        return boxes
