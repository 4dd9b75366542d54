"""`manifest.csv`, as people and spreadsheets save it."""

import csv
import io
import posixpath
import re
from collections.abc import Iterator
from itertools import islice
from typing import cast, get_args

from reidloop_engine.data.image_set import Split
from reidloop_engine.data.listing import Listing, Rejected, Row, is_image, parse_time
from reidloop_engine.data.sources import Files, normal_path
from reidloop_engine.errors import DataError

COLUMNS = ("path", "person_id", "camera", "split")
TIME_COLUMN = "captured_at"
SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50
MAX_BYTES = 512 * 2**20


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
        rows = list(dict.fromkeys(_rows(text, posixpath.dirname(manifest), listing, with_times)))
    except UnicodeDecodeError:
        raise DataError(f"{manifest} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except (csv.Error, DataError) as error:
        raise DataError(f"{manifest}: {error}") from None
    owners: dict[str, str] = {}
    for row in rows:
        if owners.setdefault(row.path, row.person_id) != row.person_id:
            raise DataError(f"{manifest} gives {row.path} two person ids. Keep one of its rows.")
        if row.path in files:
            listing.rows.append(row)
        else:
            listing.rejected.append(Rejected(row.path, "in the manifest, but not in the upload"))
    if unlisted := set(filter(is_image, files)) - {row.path for row in rows}:
        listing.warnings.append(
            f"{len(unlisted)} images are not in the manifest and were passed over, such as {min(unlisted)}."
        )
    return listing


def _find_header(text: str) -> tuple[int, str, list[str]]:
    for number, line in enumerate(islice(io.StringIO(text, newline=""), HEADER_WITHIN_LINES)):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [re.sub(r"[\s_-]+", "_", cell.strip().lower()) for cell in cells]
            if "path" in names and "person_id" in names:
                return number, separator, names
    raise DataError("no header row names the columns path and person_id. Add: path,person_id,camera")


def _rows(text: str, root: str, listing: Listing, with_times: bool) -> Iterator[Row]:
    header_line, separator, names = _find_header(text)
    columns = (*COLUMNS, TIME_COLUMN) if with_times else COLUMNS
    if twice := [name for name in columns if names.count(name) > 1]:
        raise DataError(f"the column {twice[0]} appears twice. Remove one.")
    if ignored := [name for name in names if name and name not in columns]:
        listing.warnings.append(f"These manifest columns were passed over: {', '.join(ignored)}.")
    body = islice(io.StringIO(text, newline=""), header_line + 1, None)
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    first_has_split = None
    for raw_cells in reader:
        cells = [cell.strip() for cell in raw_cells]
        if not any(cells):
            continue
        line = f"line {header_line + 1 + reader.line_num}"
        if any(cells[len(names) :]):
            raise DataError(f"{line} has more cells than the header. Quote values that hold {separator!r}.")
        values = dict(zip(names, cells, strict=False))
        path, person_id, camera, split = (values.get(name, "") for name in COLUMNS)
        if not path:
            raise DataError(f"{line} has no path. Fill it in, or remove the line.")
        if split and split.lower() not in get_args(Split):
            raise DataError(f"{line} has the split {split!r}. Use train, query or gallery.")
        first_has_split = bool(split) if first_has_split is None else first_has_split
        if bool(split) != first_has_split:
            raise DataError(f"{line}: some rows have a split and some have none. Give one to all or none.")
        path = normal_path(f"{root}/{path}")
        if with_times and (time := values.get(TIME_COLUMN)):
            try:
                listing.captured_at[path] = parse_time(time)
            except ValueError:
                raise DataError(f"{line} has no ISO 8601 time. Write it as 2026-03-01T14:30:00Z.") from None
        yield Row(path, person_id, camera, cast(Split | None, split.lower() or None))
