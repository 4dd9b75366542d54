"""`manifest.csv`, as people and spreadsheets save it."""

import csv
import io
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import islice

from reidloop_engine.data import given_splits
from reidloop_engine.data.columns import NAMES, Header, find_header
from reidloop_engine.data.listing import Listing, Rejected, Row, clean_id, is_image, parse_time
from reidloop_engine.data.manifest_paths import locate
from reidloop_engine.data.sources import MAX_ENTRIES, Files, normal_path
from reidloop_engine.data.tracks import Track
from reidloop_engine.errors import DataError

MAX_BYTES = 512 * 2**20
FRAME = r"(\d{1,15})([.,]00?)?"  # 1.000 may be a thousand
FRAME_COLUMNS = ("frame", "first_frame", "last_frame")


def find_manifest(files: Files) -> str | None:
    """The shallowest manifest."""
    found = [path for path in files if posixpath.basename(path).lower() == "manifest.csv"]
    found.sort(key=lambda path: path.count("/"))
    if len(found) > 1 and found[0].count("/") == found[1].count("/"):
        raise DataError(f"There are two manifests, {found[0]} and {found[1]}. Upload one site at a time.")
    return found[0] if found else None


def read_manifest(files: Files, *, with_times: bool = False, as_at_first: bool = False) -> Listing:
    """`as_at_first` knows no other names for columns, and no other machine's paths."""
    manifest = find_manifest(files)
    if manifest is None:
        raise DataError("The layout is 'manifest', but there is no manifest.csv. Add one.")
    listing = Listing("manifest")
    try:
        text = files[manifest].read(MAX_BYTES).decode("utf-8-sig")
        header = find_header(_lines(text), with_times=with_times, as_at_first=as_at_first)
        _settle_columns(text, header, listing)
        written = list(_rows(text, header, listing, splits_matter=not with_times))
        paths, root = [row.path for row, _ in written], posixpath.dirname(manifest)
        if as_at_first:
            places = {path: normal_path(f"{root}/{path}") for path in paths}
        else:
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
    given_splits.place(listing, ((row, part) for row, part in parted if row.path in files))
    if unlisted := set(filter(is_image, files)) - owners.keys():
        listing.warnings.append(
            f"{len(unlisted)} images are not in the manifest and were passed over, such as {min(unlisted)}."
        )
    return listing


def write_manifest(rows: Iterable[Row], captured_at: Mapping[str, datetime] | None = None) -> str:
    """For the top of an upload that holds the rows' paths."""
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow([name for name in NAMES if captured_at or name != "captured_at"])
    for row in rows:
        track = row.track or Track("", "")
        cells = [f"./{row.path}", row.person_id, row.camera, row.split]  # "./" guards a space, or a formula
        passage = [track.track_id, track.recording, row.frame, track.first_frame, track.last_frame]
        table.writerow([*cells, *passage, *([captured_at.get(row.path)] if captured_at else [])])
    return text.getvalue()


def _lines(text: str) -> Iterator[str]:
    """With their ends, as `csv` wants them. StringIO would copy the text at four bytes a character."""
    return (line[0] for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def _settle_columns(text: str, header: Header, listing: Listing) -> None:
    if "split" in header.columns and "split" not in header.names:  # `set` may as well mean something else
        parts = {given_splits.part_named(values["split"]) for _, values in _records(text, header)}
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
        listing.warnings.append(f"These manifest columns were passed over: {', '.join(ignored)}.")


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
        part = given_splits.part_named(split) if split else None
        if split and not part:
            raise DataError(f"{line} has the split {split!r}. Use {given_splits.EXPECTED}.")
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
