"""Reading a tracker's file, making sure that its boxes fit the video, and following the people in it."""

import codecs
import csv
import io
import math
import re
import sys
import unicodedata
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Literal

import numpy as np
import numpy.typing as npt

from reidloop_engine.data.archives import ARCHIVE_FAULTS, File
from reidloop_engine.errors import DataError
from reidloop_engine.video.frames import Floats, Frame, Sighting, unshared

MAX_BYTES = 512 * 2**20
MAX_LINE = 10_000
MAX_BOXES_IN_FRAME = 1000
MAX_COORDINATE = 1e6
MAX_LABELS = 2000
HEADER_WITHIN_LINES = 10
FORMAT = "frame,id,left,top,width,height"
Rows = npt.NDArray[np.void]
Table = npt.NDArray[np.float64]
ROW = np.dtype([("frame", "i8"), ("id", "i8"), ("box", "f4", 4), ("score", "f4"), ("visible", "f4")])


# The columns. With no header they are MOT's: frame, id, left, top, width, height, and up to four more. Ground
# truth goes on with a flag, a class and the visible share. A tracker's output goes on with a confidence, and
# then -1 or a position on the ground. A header's columns are put in that order.

FRAME, ID, LEFT, TOP, WIDTH, HEIGHT, SCORE, CLASS, VISIBLE, LAST = range(10)
IF_EMPTY = (math.nan, -1, *[math.nan] * 4, 1, -1, -1, -1)
EMPTY = frozenset(("", "nan", "none", "null", "na", "n/a", "<na>"))
NUMBERED = "(id|idx|index|no|nr|num|number)"
OF_BOX = "(?:b?box|bb?|boundingbox|body|rect|roi|det|detection|obj|object|pixel|pos)"
MIDDLE = "(cent(er|re|roid)|cen|ctr|mid|middle)"
# Without separators, and the best first.
NAMES = {
    FRAME: (f"frame{NUMBERED}", "(video)?frames?|frm|framecount|fid|fno?|f", f"(image|img){NUMBERED}"),
    ID: (
        f"(track(er|ing|let)?|trk){NUMBERED}s?|tid",
        f"(person|ped|obj|object|target|instance){NUMBERED}|track(let)?|pid",
        "ids?|identity|tracker|(global|local)id",
    ),
    SCORE: ("(det|detection|track)?(conf|confidence|score|prob|probability)(score)?|notignored|flag",),
    CLASS: (
        "(class|cls|category|label|obj|object)(name|label|type|class)|classification",
        "class|cls|category|label|type",
        f"(class|cls|category|label){NUMBERED}",
        "name",
    ),
    VISIBLE: ("vis|visible|visibility(ratio)?",),
}
SIZE = ("w|width", "h|height")
LEFTS = "x1|x(min|tl|left|start)|(min|tl|ul|left|start|topleft)x|left|l"
TOPS = "y1|y(min|tl|top|start)|(min|tl|ul|top|start|topleft)y|top|t"
RIGHTS = "x2|x(max|br|right|end)|(max|br|lr|right|end|bottomright)x|right|r"
BOTTOMS = "y2|y(max|br|bottom|end)|(max|br|lr|bottom|end|bottomright)y|bottom|b"
Shape = Literal["sized", "corners", "centred"]
BOXES: tuple[tuple[Shape, tuple[str, ...]], ...] = (
    ("corners", ("x0", "y0", "x1", "y1")),
    ("corners", (LEFTS, TOPS, RIGHTS, BOTTOMS)),
    ("sized", (f"{LEFTS}|x0", f"{TOPS}|y0", *SIZE)),
    ("centred", (f"[cm]x|xc|x{MIDDLE}|{MIDDLE}x", f"[cm]y|yc|y{MIDDLE}|{MIDDLE}y", *SIZE)),
    ("sized", ("x(pos)?", "y(pos)?", *SIZE)),
    ("corners", ("x", "y", RIGHTS, BOTTOMS)),
)
PERSON = (
    "(static)?persons?(sitting)?|people|pedestrians?|ped|humans?|(wo)?m[ae]n|adult|child|body"
    "|worker|staff|customer|shopper|visitor|player"
)


@dataclass(frozen=True)
class Columns:
    places: Sequence[int | None] = range(10)  # of each of MOT's columns
    shape: Shape = "sized"
    class_number: int | None = None  # for rows whose class has no name
    is_named: bool = False


def _plain(text: str) -> str:
    """A full-width letter is the same letter."""
    return unicodedata.normalize("NFKC", text).lower()


def _names(line: str) -> list[str]:
    """A header's cells, without their units and separators."""
    cells = _cells(re.sub(r"^# +", "", _plain(line)))
    return [re.sub(r"\((?!cent).*\)|[\W_]|px$", "", cell) for cell in cells]


def _header(names: Sequence[str]) -> Columns | None:
    """None where it does not name a box. Beside `bbox_w`, a plain `width` is the frame's."""

    def place(*usual: str) -> int | None:
        return next((at for one in usual for at, name in enumerate(names) if re.fullmatch(one, name)), None)

    for prefix, (shape, sides) in product((OF_BOX, f"{OF_BOX}?"), BOXES):
        box = [place(f"{prefix}(?:{side})") for side in sides]
        if None in box:
            continue
        frame, track, score, kind, visible = (place(*usual) for usual in NAMES.values())
        if frame is None:
            raise DataError("the header of its MOT file names no column frame. Add each box's frame number")
        number = place(*NAMES[CLASS][1:3])
        return Columns([frame, track, *box, score, kind, visible, None], shape, number, is_named=True)
    return None


def _require_usual_order(names: Sequence[str]) -> None:
    """A header that is only partly understood, as one in another language is, must not say otherwise."""
    usual = ["|".join(NAMES[FRAME]), "|".join(NAMES[ID]), f"{LEFTS}|x0?", f"{TOPS}|y0?", *SIZE]
    known = [*usual, *NAMES[SCORE], *NAMES[CLASS], *(side for _, sides in BOXES[1:] for side in sides)]
    for name, own in zip(names, usual, strict=False):
        is_known = re.fullmatch(f"{OF_BOX}?(?:{'|'.join(known)})|.*({MIDDLE}|foot|feet).*", name)
        if is_known and not re.fullmatch(f"{OF_BOX}?(?:{own})", name):
            raise DataError(
                f"the header of its MOT file names no whole box, and its column {name[:30]} does not fit "
                f"{FORMAT}. {NAME_THEM}"
            )


def _lines(file: File) -> Iterator[str]:
    with file.open() as start:
        wide = start.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)  # as PowerShell's > writes
    with io.TextIOWrapper(file.open(), "utf-16" if wide else "utf-8-sig", errors="replace") as text:
        while line := text.readline(MAX_LINE):
            yield line


def _cells(line: str) -> list[str]:
    """An empty cell keeps its place."""
    line = line.strip("\n \0")
    bare = re.sub('"[^"]*"', "", line) if '"' in line else line
    separator = next((mark for mark in ";|\t," if bare.count(mark) > 2), None)
    if separator == "\t" and ",\t" in bare:
        separator = ","
    if separator is None:
        return line.replace('"', "").split()
    cells = (
        next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        if '"' in line
        else line.split(separator)
    )
    return [cell.strip().replace(",", ".") for cell in cells]  # a comma that is left is a decimal mark


def _number(cell: str) -> float | None:
    """NaN for an empty cell, and None for a word."""
    try:
        return float(cell)
    except ValueError:
        return math.nan if cell.lower() in EMPTY else None


def _row(cells: Sequence[str], columns: Columns) -> tuple[list[float], str] | None:
    """MOT's ten numbers, and the class where that is a word."""
    own = [cells[at] if at is not None and at < len(cells) else "" for at in columns.places]
    numbers = [*map(_number, own)]
    if None in numbers[:SCORE]:
        return None
    may_be_class = [CLASS] if columns.is_named else range(SCORE, LAST + 1)
    word = next((own[at] for at in may_be_class if numbers[at] is None), "")
    if not own[CLASS] and columns.class_number is not None and columns.class_number < len(cells):
        numbers[CLASS] = _number(cells[columns.class_number])
    row = [
        usual if number is None or not abs(number) < 2**53 else number
        for number, usual in zip(numbers, IF_EMPTY, strict=True)
    ]
    if not all(abs(side) <= MAX_COORDINATE for side in row[LEFT:SCORE]):
        return None
    return (row, word) if row[FRAME] >= 0 and row[FRAME] % 1 == row[ID] % 1 == 0 else None


def _has_no_box(cells: Sequence[str], columns: Columns) -> bool:
    """Some programs write a row for a frame with nobody in it."""
    sides = columns.places[LEFT:SCORE]
    return all(at is not None and at < len(cells) and cells[at].lower() in EMPTY for at in sides)


def _is_remark(line: str, cells: Sequence[str]) -> bool:
    """Such as a header that is repeated, or a line for each frame."""
    numbers = sum(_number(cell) is not None for cell in cells)
    return line.startswith("#") or ("frame" in line.lower() and numbers < SCORE - LEFT)


def _columns(file: File) -> tuple[Columns, int] | None:
    """With the number of lines before the first box. None where neither a header nor a box comes soon."""
    names: list[str] = []
    for number, line in enumerate(islice(_lines(file), HEADER_WITHIN_LINES)):
        if _row(cells := _cells(line), Columns()):
            _require_usual_order(names if len(names) == len(cells) else [])
            return Columns(), number
        if columns := _header(names := _names(line)):
            return columns, number + 1
    return None


def is_mot(file: File) -> bool:
    try:
        return _columns(file) is not None
    except (DataError, csv.Error, *ARCHIVE_FAULTS):
        return False


def _table(file: File, notes: list[str]) -> tuple[Table, list[str], Columns]:
    """The rows in MOT's columns, each one's class where that is a word, and how they were read."""
    columns, skipped = _columns(file) or (Columns(), 0)
    values, words, faults, first_fault = array("d"), [], 0, 0
    for number, line in islice(enumerate(_lines(file), 1), skipped, None):
        if found := _row(cells := _cells(line), columns):
            values.extend(found[0])
            words.append(sys.intern(found[1]))
        elif any(cells) and not (_has_no_box(cells, columns) or _is_remark(line, cells)):
            faults, first_fault = faults + 1, first_fault or number
    expected = "a frame and a box" if columns.is_named else FORMAT
    if faults > len(words):
        raise DataError(
            f"line {first_fault} of its MOT file is not {expected}. Mend the file, name its columns in a "
            "header, or remove it"
        )
    if faults:
        notes.append(f"{faults} lines of its MOT file are not {expected}, the first being line {first_fault}")
    return np.frombuffer(values).reshape(-1, 10), words, columns


# From the table to the people's rows.


def read_mot(file: File, notes: list[str], labels: File | None = None) -> Rows:
    """The people's rows, in the order of their frames. What was unusual goes into `notes`.

    `labels` names the classes, one on each line.
    """
    if file.size > MAX_BYTES:
        raise DataError(f"its MOT file passes the limit of {MAX_BYTES // 2**20} MiB. Split the recording")
    try:
        table, words, columns = _table(file, notes)
    except csv.Error as error:
        raise DataError(f"its MOT file cannot be read ({error}). Mend the file, or remove it") from None
    if not len(table):
        return np.zeros(0, ROW)
    is_truth = _is_ground_truth(table)
    people = _is_person(table, words, labels, is_named=columns.is_named, is_truth=is_truth)
    if table[:, SCORE].any() or is_truth:  # a tracker with no confidence to give may write 0 throughout
        people &= table[:, SCORE] != 0
    rows = np.zeros(len(table), ROW)
    rows["frame"], rows["id"], rows["score"] = table[:, FRAME], table[:, ID], table[:, SCORE]
    rows["box"], rows["visible"] = _corners(table, columns.shape), np.nan
    if is_truth or columns.is_named:
        rows["visible"] = np.where(table[:, VISIBLE] < 0, np.nan, table[:, VISIBLE])
    if people.any() and (cause := _misreading(table[people], columns)):
        raise DataError(cause)
    if rows["frame"].min() == 0:
        notes.append("its MOT file counts frames from 0 and not from 1, so they were moved on by one")
        rows["frame"] += 1
    if columns.places[ID] is None:
        notes.append("the header of its MOT file names no column track_id, so its boxes were tracked anew")
    rows = rows[people & (rows["box"][:, 2:] > rows["box"][:, :2]).all(axis=1)]
    if len(rows) and np.unique(rows["frame"], return_counts=True)[1].max() > MAX_BOXES_IN_FRAME:
        raise DataError(f"its MOT file passes the limit of {MAX_BOXES_IN_FRAME:,} boxes in one frame")
    return rows[np.argsort(rows["frame"], kind="stable")]


def _corners(table: Table, shape: Shape) -> Table:
    first, second = table[:, LEFT:WIDTH], table[:, WIDTH:SCORE]
    if shape == "corners":
        return np.hstack([first, second])
    start = first - second / 2 if shape == "centred" else first - 1  # MOT's pixels count from 1
    return np.hstack([start, start + second])


def _is_ground_truth(table: Table) -> bool:
    flags, classes, visible, last = table[:, SCORE:].T
    is_share = (visible >= 0) & (visible <= 1)
    return bool(
        (np.isin(flags, (0, 1)) & (classes >= 1) & (classes % 1 == 0) & is_share & (last == -1)).all()
    )


def _is_person(
    table: Table, words: Sequence[str], labels: File | None, *, is_named: bool, is_truth: bool
) -> npt.NDArray[np.bool_]:
    """A pedestrian is class 1 in MOTChallenge, and a person is class 0 where a tracker writes COCO's."""
    classes = table[:, CLASS]
    if not is_named and ((classes % 1).any() or (classes < -1).any() or (table[:, LAST] != -1).any()):
        classes = np.full(len(table), -1)  # they are a position on the ground
    wanted = [0 if (classes == 0).any() else 1]
    if labels and (classes >= 0).any():
        names = [*filter(None, map(str.strip, islice(_lines(labels), MAX_LABELS)))]
        first = int(is_truth or (is_named and wanted == [1]))  # CVAT counts them from 1, and YOLO from 0
        wanted = [number for number, name in enumerate(names, first) if _names_a_person(name)]
        if not wanted:
            raise _no_person("labels.txt", names)
    people = np.isin(classes, [-1, *wanted])
    if kinds := {word: _names_a_person(word) for word in set(words) - {""}}:
        people = np.array([kinds.get(word, by_number) for word, by_number in zip(words, people, strict=True)])
        if not people.any():
            raise _no_person("its MOT file", sorted(kinds))
    return people


def _names_a_person(name: str) -> bool:
    return bool(re.fullmatch(PERSON, re.sub(r"[\W\d_]", "", _plain(name))))


def _no_person(where: str, names: Sequence[str]) -> DataError:
    listed = ", ".join(repr(name[:30]) for name in names[:5])
    return DataError(f"no class in {where} is a person ({listed}). If one is, name it person")


# Boxes that cannot belong to the video. Cut as they stand, they would give pieces of the scene, with
# bystanders whose faces nothing has blurred.

MOSTLY, LASTING_SHARE = 0.9, 0.8
STRAY_SHARE, OUTSIDE_SHARE, FEW_ROWS = 0.02, 0.15, 5
CORNER_SHARE, FEW_TRACKS, SHRUNK_SHARE = 0.67, 3, 0.7
NAME_THEM = "Name its columns in a header, such as frame,id,x1,y1,x2,y2"


def _misreading(table: Table, columns: Columns) -> str | None:
    """What the numbers alone show."""
    starts, sizes = table[:, LEFT:WIDTH], table[:, WIDTH:SCORE]
    if np.abs(table[:, LEFT:SCORE]).max() < 2 and sizes.any():
        return "the boxes of its MOT file are shares of the frame, and not pixels. Multiply them by its size"
    is_small = np.abs(table[:, LEFT]) <= 1
    if not columns.is_named and len(table) > FEW_ROWS and (is_small & (table[:, SCORE] > 1)).mean() > 0.5:
        return f"its MOT file seems to have a class or a confidence before the box. {NAME_THEM}"
    tracked = np.unique(table[table[:, ID] >= 0, :SCORE], axis=0)
    if 2 * len(np.unique(tracked[:, :LEFT], axis=0)) <= len(tracked) > FEW_ROWS:
        is_one = len(set(tracked[:, FRAME])) == 1
        where = "every row of its MOT file has one frame, and each id repeats in it"
        cause = where if is_one else "most ids in its MOT file have several boxes in one frame"
        return f"{cause}, so its columns are in another order, or it holds several videos. {NAME_THEM}"
    if (
        not columns.is_named
        and (step := _step(tracked, FRAME, ID)) > 1
        and _step(tracked, ID, FRAME) < step / 4
    ):
        return f"its MOT file seems to have the id before the frame. {NAME_THEM}"
    if not columns.is_named and _lasting(tracked, ID) < 0.5 and _lasting(tracked, HEIGHT) > LASTING_SHARE:
        return f"its MOT file seems to have the id after the box. {NAME_THEM}"
    are_beyond = (sizes > starts).all(axis=1).mean()
    if columns.shape == "corners" and are_beyond < MOSTLY:
        return f"the header of its MOT file names corners, but its boxes seem to have sizes. {NAME_THEM}"
    # A far corner moves with the near one, and a size does not.
    move_together = (sizes - starts).var(axis=0).sum() < sizes.var(axis=0).sum() / 4
    if columns.shape == "sized" and are_beyond > MOSTLY and move_together:
        return f"the boxes of its MOT file look like two corners, and not a corner and a size. {NAME_THEM}"
    return None


def _step(table: Table, frame: int, track: int) -> float:
    """How far a track's box usually moves from one of its rows to the next, in its own widths."""
    table = table[np.lexsort((table[:, frame], table[:, track]))]
    moves = np.linalg.norm(np.diff(table[:, LEFT:WIDTH], axis=0), axis=1) / table[1:, WIDTH].clip(1)
    own = moves[np.diff(table[:, track]) == 0]
    return float(np.median(own)) if len(own) > FEW_ROWS else math.nan


def _lasting(table: Table, track: int) -> float:
    """The share of rows that go on in the next frame, were this column the id."""
    frames, places = np.unique(table[:, FRAME], return_inverse=True)
    if len(table) <= max(FEW_ROWS, len(frames)):  # one person at a time may keep one height
        return math.nan
    own, turns = np.unique(np.column_stack([table[:, track], places]), axis=0).T
    return float(((np.diff(own) == 0) & (np.diff(turns) == 1)).sum() / len(table))


def _fitted(rows: Rows, frame: Frame, notes: list[str]) -> Rows:
    """In the picture's pixels. A tracker sees the stored ones, and a labelling tool may see the picture."""
    width, height = size = frame.picture.size
    stretched = rows.copy()
    stretched["box"] *= np.tile(frame.stretch, 2).astype(np.float32)
    rows = min((stretched, rows), key=lambda own: _outside(own["box"], size) > STRAY_SHARE)
    boxes, reach = rows["box"], rows["box"][:, 2:].max(axis=0)
    if (share := _outside(boxes, size)) > OUTSIDE_SHARE and (share == 1 or share * len(rows) >= FEW_ROWS):
        raise DataError(
            f"{share:.0%} of the boxes in its MOT file lie outside the {width}x{height} frame, and they "
            f"reach {reach[0]:.0f}x{reach[1]:.0f}. They belong to a larger or a turned frame, or to another "
            "video. Scale them, or track this video"
        )
    if _are_centres(boxes, size):
        raise DataError(
            "the boxes of its MOT file seem to give their centres, and not their top left corners. Name its "
            "columns in a header, such as frame,id,cx,cy,w,h"
        )
    is_in_corner = (reach < CORNER_SHARE * np.array(size)).all()
    if is_in_corner and any(_leave_at_edge(rows, axis) for axis in (0, 1)):
        raise DataError(
            f"the boxes of its MOT file end at an edge within the top left {reach[0]:.0f}x{reach[1]:.0f} of "
            f"the {width}x{height} frame, so they belong to a smaller one. Scale them, or track this video"
        )
    if is_in_corner and len(np.unique(rows["id"])) >= FEW_TRACKS:
        notes.append(
            f"all boxes of its MOT file lie in the top left {reach[0]:.0f}x{reach[1]:.0f} of the "
            f"{width}x{height} frame. If the tracker saw a smaller frame, the crops miss the people, so "
            "scale the boxes"
        )
    return rows


def _leave_at_edge(rows: Rows, axis: int) -> bool:
    """Whether several tracks' boxes shrink against the farthest line, as they do at a frame's edge."""
    ends = rows["box"][:, 2 + axis]
    at_edge = rows[ends > ends.max() - 0.5]
    sizes = at_edge["box"][:, 2 + axis] - at_edge["box"][:, axis]
    tracks = (np.unique(sizes[at_edge["id"] == track]) for track in np.unique(at_edge["id"]))
    return sum(len(own) > 2 and own[0] < SHRUNK_SHARE * own[-1] for own in tracks) > 1


def _outside(boxes: Floats, size: tuple[int, int]) -> float:
    return float(((boxes[:, :2] >= size) | (boxes[:, 2:] <= 0)).any(axis=1).mean())


def _are_centres(boxes: Floats, size: tuple[int, int]) -> bool:
    """Detectors clip boxes to the frame, so several then pass its edge by just half, and none by more."""
    past = (boxes[:, :2] + boxes[:, 2:]) / 2 + 1 - size
    before = boxes[:, :2] + 1 - (boxes[:, 2:] - boxes[:, :2]) / 2
    at_edge = np.unique(boxes[(np.abs(past) <= 1).any(axis=1)], axis=0)
    return bool(past.max() <= 1 and before.min() >= -1 and len(at_edge) >= FEW_ROWS)


def length_notes(rows: Rows, frames: int) -> list[str]:
    last = rows["frame"][-1]
    if last > frames:
        return [f"it ends at frame {frames}, and its MOT file goes on to frame {last}"]
    if 2 * last > frames + 1:
        return []
    return [
        f"its MOT file ends at frame {last} of {frames}. If the tracker saw only some frames and counted "
        "those, the crops miss the people, so number them as in the video"
    ]


# Following the people.


def has_tracks(rows: Rows) -> bool:
    """A detector's file, such as `det.txt`, has the id -1 throughout."""
    return bool((rows["id"] >= 0).any()) or not len(rows)


class GivenBoxes:
    """It raises DataError at the first frame with a box, before any is cut, if they cannot belong to it."""

    def __init__(self, rows: Rows, notes: list[str] | None = None) -> None:
        self._rows, self._notes = rows, [] if notes is None else notes
        self._frames = np.ascontiguousarray(rows["frame"])
        self._is_fitted = False

    def rows_in(self, frame: Frame) -> Rows:
        start, end = np.searchsorted(self._frames, [frame.number, frame.number + 1])
        if start < end and not self._is_fitted:
            self._rows, self._is_fitted = _fitted(self._rows, frame, self._notes), True
        return self._rows[start:end]


class GivenDetections(GivenBoxes):
    def __call__(self, frame: Frame) -> Floats:
        """Each detector has its own scale of confidence, so every box that it wrote is believed."""
        boxes = self.rows_in(frame)["box"]
        return np.column_stack([boxes, np.ones(len(boxes), np.float32)])


class GivenTracks(GivenBoxes):
    min_crops = 1

    def __init__(self, rows: Rows, notes: list[str] | None = None) -> None:
        super().__init__(rows, notes)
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
