"""Finding a manifest's header, and its columns under their usual names."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from reidloop_engine.errors import DataError

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50
# Without separators, and the best first: a later name counts only where no earlier one is there.
NAMES = {
    "path": ("path", "(img|image|file|crop|rel|relative)path", "(img|image|file|crop)(file)?(name)?"),
    "person_id": ("personid", "pid|(identity|subject|global|pedestrian)(id)?", "person(name)?"),
    "camera": ("camera", "cam(era)?id", "cam|cam(era)?name"),
    "split": ("split", "subset|set|partition|phase"),
    "track_id": ("trackid", "tid|trackerid|trackletid", "track|tracklet"),
    "recording": ("recording", "recordingid|(video|sequence|seq|clip)(id|name)?"),
    "frame": ("frame", "frame(id|idx|index|no|num|number)"),
    "first_frame": ("firstframe",),
    "last_frame": ("lastframe",),
    "captured_at": ("capturedat",),
}
VAGUE_PERSON = ("id", "label")  # beside a track's column they may be a row's number, or a detector's class
OF_TRACKS = ("recording", "frame", "first_frame", "last_frame")
FIRST_COLUMNS = ("path", "person_id", "camera", "split", "captured_at")  # all that version 0.1 read


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: list[str]
    columns: dict[str, int]  # each known column's place
    unclear: dict[str, str]  # why a column was passed over that several could be


def find_header(lines: Iterable[str], *, with_times: bool, as_at_first: bool = False) -> Header:
    for number, line in enumerate(islice(lines, HEADER_WITHIN_LINES)):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [re.sub(r"[\s_-]+", "_", cell.strip().lower()) for cell in cells]
            found = {column: _places(names, usual) for column, usual in NAMES.items()}
            if as_at_first:
                found = {
                    column: [at for at, name in enumerate(names) if name == column and name in FIRST_COLUMNS]
                    for column in NAMES
                }
            elif not (found["person_id"] or found["track_id"]):
                found["person_id"] = _places(names, VAGUE_PERSON)
            if found["path"] and (found["person_id"] or found["track_id"]):
                return Header(number, separator, names, *_columns(found, names, with_times))
    raise DataError(
        "no header row names the columns path and person_id, or path and track_id. Add: path,person_id,camera"
    )


def _places(names: list[str], usual: Iterable[str]) -> list[int]:
    for expression in usual:
        if places := [at for at, name in enumerate(names) if re.fullmatch(expression, name.replace("_", ""))]:
            return places
    return []


def _columns(
    found: dict[str, list[int]], names: list[str], with_times: bool
) -> tuple[dict[str, int], dict[str, str]]:
    if found["frame"] and not found["track_id"] and names[found["person_id"][0]] == "id":
        raise DataError(
            "beside a frame, the column id may be a person's or a track's. Name it person_id or track_id."
        )
    unused = {*(() if found["track_id"] else OF_TRACKS), *(() if with_times else ["captured_at"])}
    found = {column: places for column, places in found.items() if places and column not in unused}
    unclear = {}
    for column, places in found.items():
        first, *others = (names[place] for place in places)
        if first in others:
            unclear[column] = f"the column {first} appears twice. Remove one."
        elif others:
            unclear[column] = (
                f"both {first} and {others[0]} could be the column {column}. Name one of them so."
            )
        needed = column in ("path", "person_id") or (first == column and column in FIRST_COLUMNS)
        if others and needed:
            raise DataError(unclear[column])
    return {column: places[0] for column, places in found.items() if column not in unclear}, unclear
