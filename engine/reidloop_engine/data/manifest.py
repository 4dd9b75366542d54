"""Reading `manifest.csv`, as people and spreadsheets save it."""

import csv
import io
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from reidloop_engine.data import splits
from reidloop_engine.data.archives import MAX_DEPTH, MAX_ENTRIES, Files, normal_path
from reidloop_engine.data.image_set import Track, clean_id
from reidloop_engine.data.listing import Listing, Mark, Origin, Rejected, Row, is_image, parse_time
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
# What `crops` adds. Other programs' columns of these names mean other things, so only all together count.
MARK_COLUMNS = ("second", "box", "first_second", "first_box", "last_second", "last_box")
VAGUE_PERSON = ("id", "label")  # beside a track's column they may be a row's number, or a detector's class
OF_TRACKS = ("recording", "frame", "first_frame", "last_frame")
MAIN_COLUMNS = ("path", "person_id", "camera", "split", "captured_at")  # either twice is an error

SAMPLE = 20
MOST_ORIGINS = 16  # folders of that machine

MAX_BYTES = 512 * 2**20
FRAME = r"(\d{1,15})([.,]00?)?"  # 1.000 may be a thousand
SECOND, BOX = r"(\d{1,7}([.,]\d+)?)?", r"\d{1,7}( \d{1,7}){3}"
FRAME_COLUMNS = ("frame", "first_frame", "last_frame")


# Finding a manifest's header, and its columns under their usual names.


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: list[str]
    columns: dict[str, int]  # each known column's place
    unclear: dict[str, str]  # why a column was passed over that several could be


def find_header(lines: Iterable[str], *, with_times: bool) -> Header:
    for number, line in enumerate(islice(lines, HEADER_WITHIN_LINES)):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [re.sub(r"[\s_-]+", "_", cell.strip().lower()) for cell in cells]
            found = {column: _places(names, usual) for column, usual in NAMES.items()}
            if not (found["person_id"] or found["track_id"]):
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
    if has_marks := found["track_id"] and set(MARK_COLUMNS) <= set(names):
        found = found | {column: [names.index(column)] for column in MARK_COLUMNS}
    unused = {
        *(() if found["track_id"] else OF_TRACKS),
        *(() if with_times or has_marks else ["captured_at"]),
    }
    found = {column: places for column, places in found.items() if places and column not in unused}
    unclear = {}
    for column, places in found.items():
        first, *others = (names[place] for place in places)
        if first in others:
            unclear[column] = f"the column {first!r} appears twice. Remove one."
        elif others:
            unclear[column] = (
                f"both {first!r} and {others[0]!r} could be the column {column}. Name one of them so."
            )
        needed = column in ("path", "person_id") or (first == column and column in MAIN_COLUMNS)
        if others and needed:
            raise DataError(unclear[column])
    return {column: places[0] for column, places in found.items() if column not in unclear}, unclear


# Finding the files of a manifest that holds the paths of the machine that wrote it.


def locate(written: Collection[str], root: str, files: Files, warnings: list[str]) -> dict[str, str]:
    """Each written path's place in the upload, or else where it should have been.

    One folder stands for another in all paths alike, so that a missing file never takes its namesake's place.
    """
    places = {path: _beside(root, path) for path in written}
    missing = [path for path, place in places.items() if place not in files]
    mostly = 2 * len(missing) > len(places)
    left = {path: normal_path(path) for path in missing if mostly or _is_absolute(path)}
    free = files.keys() - places.values() if left else set()
    for _ in range(MOST_ORIGINS):
        if not left or (move := _find_move([*left.values()], root, free)) is None:
            break
        theirs, ours = move
        for path in [path for path, plain in left.items() if plain.startswith(theirs)]:
            places[path] = ours + left.pop(path)[len(theirs) :]
        free -= set(places.values())
        left = {path: plain for path, plain in left.items() if _is_absolute(path)}
        where = repr(ours) if ours else "the top of the upload"
        warnings.append(f"The manifest's paths{theirs and f' under {theirs!r}'} were found in {where}.")
    return places


def _beside(root: str, path: str) -> str:
    place = normal_path(f"{root}/{path}")
    return posixpath.normpath(place) if ".." in place else place


def _is_absolute(path: str) -> bool:
    return bool(re.match(r"(.:|file:|~)?[/\\]", path))


def _cuts(path: str) -> Iterator[tuple[str, str]]:
    """Each way to part it into a leading folder and the rest."""
    parts = path.rsplit("/", MAX_DEPTH)
    for count in range(1, len(parts) + 1):
        tail = "/".join(parts[-count:])
        yield path[: -len(tail)] if tail else path, tail


def _find_move(paths: list[str], root: str, free: Collection[str]) -> tuple[str, str] | None:
    """The folder in the written paths, and the upload's folder that it stands for."""
    heads = defaultdict(list)
    for path in paths[:: -(-len(paths) // SAMPLE)]:
        for head, tail in _cuts(path):
            heads[tail].append(head)
    votes = Counter(
        (theirs, ours)
        for path in free
        if path.rpartition("/")[2] in heads
        for ours, tail in _cuts(path)
        for theirs in heads.get(tail, ())
        # A file's name alone does not show that one folder is another under a new name.
        if "/" in tail or not theirs or f"{root}/".startswith(ours)
    )
    if not votes:
        return None
    ranks = {move: (-count, len(move[0])) for move, count in votes.items()}
    best = min(ranks.values())
    first, *others = sorted(move for move, rank in ranks.items() if rank == best)
    if rivals := [ours for theirs, ours in others if theirs == first[0]]:
        raise DataError(
            f"its paths fit the files both in {first[1]!r} and in {rivals[0]!r}. "
            "Write them relative to the manifest, or remove one of the folders."
        )
    return first


def find_manifest(files: Files) -> str | None:
    """The shallowest manifest."""
    found = [path for path in files if posixpath.basename(path).lower() == "manifest.csv"]
    found.sort(key=lambda path: path.count("/"))
    if len(found) > 1 and found[0].count("/") == found[1].count("/"):
        raise DataError(f"There are two manifests, {found[0]} and {found[1]}. Upload one site at a time.")
    return found[0] if found else None


def read_manifest(files: Files, *, with_times: bool = False) -> Listing:
    manifest = find_manifest(files)
    if manifest is None:
        raise DataError("The layout is 'manifest', but there is no manifest.csv. Add one.")
    listing = Listing("manifest")
    try:
        text = files[manifest].read(MAX_BYTES).decode("utf-8-sig")
        header = find_header(_lines(text), with_times=with_times)
        _settle_columns(text, header, listing)
        written = list(_rows(text, header, listing, splits_matter=not with_times))
        paths, root = [row.path for row, _ in written], posixpath.dirname(manifest)
        places = locate(paths, root, files, listing.warnings)
    except UnicodeDecodeError:
        raise DataError(f"{manifest} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except (csv.Error, DataError) as error:
        raise DataError(f"{manifest}: {error}") from None
    listing.captured_at = {places[path]: time for path, time in listing.captured_at.items()}
    placed = ((row._replace(path=places[row.path]), part) for row, part in written)
    parted = {(*row[:3], part): (row, part) for row, part in placed}.values()  # a repeated row counts once
    owners: dict[str, str] = {}
    for row, _ in parted:
        if owners.setdefault(row.path, row.person_id) != row.person_id:
            raise DataError(f"{manifest} gives {row.path} two person ids. Keep one of its rows.")
        if row.path not in files:
            listing.rejected.append(Rejected(row.path, "in the manifest, but not in the upload"))
    splits.place(listing, ((row, part) for row, part in parted if row.path in files))
    if unlisted := set(filter(is_image, files)) - owners.keys():
        listing.warnings.append(
            f"{len(unlisted)} images are not in the manifest and were passed over, such as {min(unlisted)}."
        )
    return listing


def write_manifest(rows: Iterable[Row], captured_at: Mapping[str, datetime] | None = None) -> str:
    """For the top of an upload that holds the rows' paths."""
    rows, text = list(rows), io.StringIO()
    cut_at = ((row.path, row.origin.time_of(row.origin.crop)) for row in rows if row.origin)
    times = {path: time for path, time in cut_at if time} | dict(captured_at or {})
    marked = MARK_COLUMNS if any(row.origin for row in rows) else ()
    table = csv.writer(text)
    table.writerow([*(name for name in NAMES if times or name != "captured_at"), *marked])
    for row in rows:
        track = row.track or Track("", "")
        cells = [f"./{row.path}", row.person_id, row.camera, row.split]  # "./" guards a space, or a formula
        passage = [track.track_id, track.recording, row.frame, track.first_frame, track.last_frame]
        when = [times[row.path].isoformat() if row.path in times else None] if times else []
        table.writerow([*cells, *passage, *when, *(_mark_cells(row.origin) if marked else ())])
    return text.getvalue()


def _mark_cells(origin: Origin | None) -> list[object]:
    if origin is None:
        return [None] * len(MARK_COLUMNS)
    marks = origin.crop, origin.first, origin.last
    return [cell for mark in marks for cell in (mark.second, " ".join(map(str, mark.box)))]


def _origin(values: dict[str, str], time: datetime | None) -> Origin | None:
    """It only adds to what is known, so cells that cannot be read give none."""
    cells, marks = [values.get(column, "") for column in MARK_COLUMNS], []
    for second, box in zip(cells[::2], cells[1::2], strict=True):
        if not (re.fullmatch(SECOND, second) and re.fullmatch(BOX, box)):
            return None
        marks.append(Mark(float(second.replace(",", ".")) if second else None, tuple(map(int, box.split()))))
    crop, first, last = marks
    seconds = [mark.second for mark in (first, crop, last) if mark.second is not None]
    if len(seconds) not in (0, len(marks)) or seconds != sorted(seconds):
        return None
    return Origin(None, *marks).with_crop_at(time)


def _lines(text: str) -> Iterator[str]:
    """With their ends, as `csv` wants them. StringIO would copy the text at four bytes a character."""
    return (line[0] for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def _settle_columns(text: str, header: Header, listing: Listing) -> None:
    if "split" in header.columns and "split" not in header.names:  # `set` may as well mean something else
        parts = {splits.part_named(values["split"]) for _, values in _records(text, header)}
        if None in parts or len(parts) < 2:
            del header.columns["split"]
    for column, cause in header.unclear.items():
        tells_tracks_apart = column == "track_id" or (
            column in ("camera", "recording") and "track_id" in header.columns
        )
        if tells_tracks_apart and any(_needs_track(values) for _, values in _records(text, header)):
            raise DataError(cause)
        listing.warnings.append(f"The manifest's {column} was not read, since {cause}")
    used = header.columns.values()
    if ignored := [name for place, name in enumerate(header.names) if name and place not in used]:
        listing.warnings.append(f"These manifest columns were passed over: {', '.join(map(repr, ignored))}.")


def _needs_track(values: dict[str, str]) -> bool:
    return not values.get("person_id") and values.get("split", "").lower() != "gallery"


def _records(text: str, header: Header) -> Iterator[tuple[str, dict[str, str]]]:
    body = islice(_lines(text), header.line + 1, None)
    reader = csv.reader(body, delimiter=header.separator, skipinitialspace=True, strict=True)
    for raw_cells in reader:
        if reader.line_num > MAX_ENTRIES:
            raise DataError(
                f"it passes the limit of {MAX_ENTRIES:,} lines. Send the site in several updates."
            )
        cells = [cell.strip() for cell in raw_cells]
        if not any(cells):
            continue
        line = f"line {header.line + 1 + reader.line_num}"
        if any(cells[len(header.names) :]):
            raise DataError(
                f"{line} has more cells than the header. Quote values that hold {header.separator!r}."
            )
        yield line, {column: cells[at] if at < len(cells) else "" for column, at in header.columns.items()}


def _rows(
    text: str, header: Header, listing: Listing, *, splits_matter: bool
) -> Iterator[tuple[Row, str | None]]:
    """With their paths as written, and their parts."""
    have_splits, odd_frame = set(), None
    for line, values in _records(text, header):
        row, split = _row(values), values.get("split")
        if not row.path:
            raise DataError(f"{line} has no path. Fill it in, or remove the line.")
        part = splits.part_named(split) if split else None
        if split and not part:
            raise DataError(f"{line} has the split {split!r}. Use {splits.EXPECTED}.")
        if split or not row.is_unnamed_track:  # which can only be trained on
            have_splits.add(bool(split))
        if len(have_splits) > 1 and splits_matter:
            raise DataError(f"{line}: some rows have a split and some have none. Give one to all or none.")
        if time := values.get("captured_at"):
            try:
                listing.captured_at[row.path] = parse_time(time)
            except ValueError:
                raise DataError(f"{line} has no ISO 8601 time. Write it as 2026-03-01T14:30:00Z.") from None
        for frame in filter(None, map(values.get, FRAME_COLUMNS)):
            if not (odd_frame or re.fullmatch(FRAME, frame)):
                odd_frame = f"{frame[:20]!r} in {line}"
        if row.track and "box" in values:
            row = row._replace(origin=_origin(values, listing.captured_at.get(row.path)))
        yield row, part
    if odd_frame:  # frames only add to what is known
        listing.warnings.append(
            f"Frames that are not plain whole numbers were passed over, such as {odd_frame}."
        )


def _row(values: dict[str, str]) -> Row:
    def frame(column: str) -> int | None:
        number = re.fullmatch(FRAME, values.get(column, ""))
        return int(number[1]) if number else None

    row = Row(values["path"], values.get("person_id", ""), clean_id(values.get("camera", "")))
    if not (track_id := clean_id(values.get("track_id", ""))):
        return row
    recording = clean_id(values.get("recording", ""))
    track = Track(row.camera, track_id, recording, frame("first_frame"), frame("last_frame"))
    return row._replace(track=track, frame=frame("frame"))
