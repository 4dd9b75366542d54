"""Reading a MOT file, and following the people that it lists."""

import codecs
import io
import math
import re
from array import array
from collections.abc import Iterator
from itertools import islice

import numpy as np
import numpy.typing as npt

from reidloop_engine.data.archives import ARCHIVE_FAULTS, File
from reidloop_engine.errors import DataError
from reidloop_engine.video.frames import Floats, Frame, Sighting, unshared

MAX_BYTES = 512 * 2**20
MAX_LINE = 1000
MAX_BOXES_IN_FRAME = 1000
MAX_COORDINATE = 1e6
HEADER_WITHIN_LINES = 10
FORMAT = "frame,id,left,top,width,height"
Rows = npt.NDArray[np.void]
ROW = np.dtype([("frame", "i8"), ("id", "i8"), ("box", "f4", 4), ("score", "f4"), ("visible", "f4")])


# Reading MOT text: frame, id, left, top, width, height, and up to four more columns. Ground truth goes on
# with a flag, a class and the visible share. A tracker's output goes on with a confidence, and then -1 or a
# position on the ground.


def is_mot(file: File) -> bool:
    try:
        return any(map(_numbers, islice(_lines(file), HEADER_WITHIN_LINES)))
    except ARCHIVE_FAULTS:
        return False


def read_mot(file: File, notes: list[str]) -> Rows:
    """The people's rows, in the order of their frames. What was unusual goes into `notes`."""
    if file.size > MAX_BYTES:
        raise DataError(f"its MOT file passes the limit of {MAX_BYTES // 2**20} MiB. Split the recording")
    table = _table(file, notes)
    if len(table) and table[:, 0].min() == 0:
        notes.append("its MOT file counts frames from 0 and not from 1, so they were moved on by one")
        table[:, 0] += 1
    people = _is_person(table) & (table[:, 4] > 0) & (table[:, 5] > 0)
    if table[:, 6].any():  # a tracker with no confidence to give may write 0 throughout
        people &= table[:, 6] != 0
    elif _is_ground_truth(table):
        people[:] = False
    rows = np.zeros(len(table), ROW)
    rows["frame"], rows["id"], rows["score"] = table[:, 0], table[:, 1], table[:, 6]
    rows["box"][:, :2] = table[:, 2:4] - 1  # pixels count from 1 too
    rows["box"][:, 2:] = table[:, 2:4] - 1 + table[:, 4:6]
    rows["visible"] = table[:, 8] if _is_ground_truth(table) else np.nan
    rows = rows[people]
    if len(rows) and np.unique(rows["frame"], return_counts=True)[1].max() > MAX_BOXES_IN_FRAME:
        raise DataError(f"its MOT file passes the limit of {MAX_BOXES_IN_FRAME:,} boxes in one frame")
    return rows[np.argsort(rows["frame"], kind="stable")]


def _is_ground_truth(table: npt.NDArray[np.float64]) -> bool:
    flags, classes, visible, last = table[:, 6:].T
    is_share = (visible >= 0) & (visible <= 1)
    return bool(
        (np.isin(flags, (0, 1)) & (classes >= 1) & (classes % 1 == 0) & is_share & (last == -1)).all()
    )


def _is_person(table: npt.NDArray[np.float64]) -> npt.NDArray[np.bool_]:
    """A pedestrian is class 1 in MOTChallenge, and a person is class 0 where a tracker writes COCO's."""
    classes = table[:, 7]
    if (classes % 1).any() or (classes < -1).any() or (table[:, 9] != -1).any():  # a position on the ground
        return np.ones(len(table), bool)
    return np.isin(classes, (-1, 0 if (classes == 0).any() else 1))


def _table(file: File, notes: list[str]) -> npt.NDArray[np.float64]:
    values, faults, first_fault = array("d"), 0, 0
    for number, line in enumerate(_lines(file), 1):
        if row := _numbers(line):
            values.extend([*row, *[1, -1, -1, -1][len(row) - 6 :]])
        elif line.strip(" \t\n,;") and (values or not re.search("frame|^#", line, re.IGNORECASE)):
            faults, first_fault = faults + 1, first_fault or number
    if faults > len(values) // 10:
        raise DataError(f"line {first_fault} of its MOT file is not {FORMAT}. Mend the file, or remove it")
    if faults:
        notes.append(f"{faults} lines of its MOT file are not {FORMAT}, the first being line {first_fault}")
    return np.frombuffer(values).reshape(-1, 10)


def _lines(file: File) -> Iterator[str]:
    with file.open() as start:
        wide = start.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)  # as PowerShell's > writes
    with io.TextIOWrapper(file.open(), "utf-16" if wide else "utf-8-sig", errors="replace") as text:
        while line := text.readline(MAX_LINE):
            yield line


def _numbers(line: str) -> list[float] | None:
    if ";" in line or ("\t" in line and ",\t" not in line):  # then a comma is a decimal mark
        line = line.replace(",", ".")
    try:
        row = [float(cell) for cell in re.split(r"[\s,;\"]+", line) if cell][:10]
    except ValueError:
        return None
    if len(row) < 6 or not all(map(math.isfinite, row[:7])) or max(map(abs, row[2:6])) > MAX_COORDINATE:
        return None
    if row[0] < 0 or not all(count.is_integer() and abs(count) < 2**53 for count in row[:2]):
        return None
    return [value if abs(value) < 2**53 else -1 for value in row]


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
