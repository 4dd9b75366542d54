"""Recognising and reading the layouts of published data sets."""

import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator

from reidloop_engine.data.image_set import Split
from reidloop_engine.data.listing import Listing, Rejected, Row, is_image
from reidloop_engine.data.patterns import PATTERNS, Pattern, listed_person
from reidloop_engine.data.sources import MAX_ENTRIES, Files, normal_path
from reidloop_engine.errors import DataError

MAX_LIST_BYTES = 128 * 2**20
Folders = dict[str, list[str]]  # each folder's images


def by_folder(paths: Iterable[str]) -> Folders:
    folders = defaultdict(list)
    for path in paths:
        folders[path.rpartition("/")[0]].append(path)
    return folders


def detect(files: Files, folders: Folders, *, as_at_first: bool = False) -> Pattern | None:
    """Lists say more than marker folders, and those more than names alone."""
    for pattern in PATTERNS:
        if pattern.lists and _find_lists(pattern, files) and any(map(pattern.marker, folders)):
            paths = [path for own in folders.values() for path in own]
            if 2 * sum(1 for path in paths if pattern.match(path)) > len(paths):
                return pattern
    fitting = [pattern for pattern in PATTERNS if not pattern.lists and _fits(pattern, folders, as_at_first)]
    return max(fitting, key=lambda pattern: any(map(pattern.marker, folders)), default=None)


def _wanted(pattern: Pattern, folders: Folders) -> Folders:
    return {folder: paths for folder, paths in folders.items() if not pattern.passes_over(folder)}


def _roots(pattern: Pattern, folders: Iterable[str]) -> set[str]:
    return {folder[: -len(marker)] for folder in folders if (marker := pattern.marker(folder))}


def _fits(pattern: Pattern, folders: Folders, as_at_first: bool) -> bool:
    if not (pattern.flat or any(map(pattern.marker, folders))):
        return False
    folders = _wanted(pattern, folders)
    counts = {folder: sum(1 for path in paths if pattern.match(path)) for folder, paths in folders.items()}
    if 2 * sum(counts.values()) <= sum(map(len, folders.values())):
        return False
    used = [folder for folder, count in counts.items() if count]
    if len(set(filter(None, map(pattern.marker, used)))) < pattern.fewest_markers:
        return False
    matches = filter(None, (pattern.match(path) for folder in used for path in folders[folder]))
    if not (as_at_first or pattern.distractor_id) and all(match["person"] == "0000" for match in matches):
        return False  # 0000001.png is the first of some numbered files, and not a shot of the person 0000
    paths = (path for own in folders.values() for path in own)
    if pattern.foreign and any(map(re.compile(pattern.foreign, re.IGNORECASE).search, paths)):
        return False
    # Markers that repeat, as in PERSON/cam_a, are cameras of the folders layout.
    return len(_roots(pattern, used)) == 1 or (pattern.flat and len(used) == 1)


def read_pattern(pattern: Pattern, files: Files, folders: Folders) -> Listing:
    if pattern.lists:
        return _read_lists(pattern, files)
    listing = Listing(pattern.name)
    folders = _wanted(pattern, _without_copies(pattern, folders, listing))
    used = [folder for folder, paths in folders.items() if any(map(pattern.match, paths))]
    flat = pattern.flat and len(used) == 1
    if len(roots := _roots(pattern, used)) > 1:
        listing.warnings.append(f"The layout appears in {len(roots)} places, which were read as one site.")
    for folder, paths in folders.items():
        marker = pattern.marker(folder) or ""
        for path in paths:
            match = pattern.match(path)
            if match is None or not (flat or marker):
                listing.rejected.append(_misfit(pattern, path))
            elif (person_id := pattern.person(match, marker)) != pattern.junk_id:
                if pattern.distractor_id and re.fullmatch(pattern.distractor_id, person_id):
                    person_id = ""
                split = None if flat else pattern.folders[marker]
                listing.rows.append(_row(path, person_id, pattern.camera(match, marker), split))
    listing.rows.sort()
    return listing


def _without_copies(pattern: Pattern, folders: Folders, listing: Listing) -> Folders:
    """Tutorials copy a data set into folders of their own, beside the original."""
    own = {folder for folder in folders if pattern.marker(folder) or pattern.passes_over(folder)}
    names = {posixpath.basename(path) for folder in own for path in folders[folder]}
    copies = {
        folder
        for folder, paths in folders.items()
        if folder not in own and all(posixpath.basename(path) in names for path in paths)
    }
    if copies:
        listing.warnings.append(
            f"{sum(len(folders[folder]) for folder in copies)} images seem to be a rearranged copy of the "
            f"others, and were passed over, such as {folders[min(copies)][0]}."
        )
    return {folder: paths for folder, paths in folders.items() if folder not in copies}


def _row(path: str, person_id: str, camera: str, split: Split | None) -> Row:
    return Row(path, sys.intern(person_id), sys.intern(camera), split)


def _misfit(pattern: Pattern, path: str) -> Rejected:
    return Rejected(path, f"the name does not fit {pattern.expected}")


def _find_lists(pattern: Pattern, files: Files) -> list[str]:
    return [path for path in files if path.rpartition("/")[2].lower() in pattern.lists]


def _read_lists(pattern: Pattern, files: Files) -> Listing:
    lists = _find_lists(pattern, files)
    if len(set(map(posixpath.dirname, lists))) != 1:
        raise DataError(
            f"The layout {pattern.name} needs {', '.join(pattern.lists)} in one folder. "
            "Upload one site at a time, with its lists."
        )
    root = lists[0][: lists[0].rfind("/") + 1]
    beside = {path[len(root) :].partition("/")[0] for path in files if path.startswith(root)}
    listing = Listing(pattern.name)
    for name in lists:
        split = pattern.lists[posixpath.basename(name).lower()]
        markers = [one for one, own in pattern.folders.items() if (own == "train") == (split == "train")]
        folder = next((one for one in sorted(beside) if one.lower() in markers), markers[0])
        for listed, number in _lines(files, name):
            path = normal_path(f"{root}{folder}/{listed}")
            if path not in files:
                listing.rejected.append(Rejected(path, f"in {name}, but not in the upload"))
            elif match := pattern.match(path):
                marker = folder.lower()
                listing.rows.append(_row(path, listed_person(number, marker), match["camera"], split))
            else:
                listing.rejected.append(_misfit(pattern, path))
    named = {row.path for row in listing.rows} | {one.path for one in listing.rejected}
    if unlisted := sum(is_image(path) and path not in named for path in files):
        listing.warnings.append(f"{unlisted} images are in no list and were passed over.")
    return listing


def _lines(files: Files, name: str) -> Iterator[tuple[str, str]]:
    try:
        text = files[name].read(MAX_LIST_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except DataError as error:
        raise DataError(f"{name}: {error}.") from None
    for number, line in enumerate(re.finditer(r"([^\r\n]*)(\r\n?|\n|$)", text), 1):
        cells = line[1].strip().rsplit(None, 1)
        if len(cells) == 1 or number > MAX_ENTRIES:
            raise DataError(
                f"{name}: line {number} must be a path and an id, in {MAX_ENTRIES:,} lines at most."
            )
        if cells:
            yield cells[0], cells[1]
