"""Reading people and cameras from folder and file names."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from reidloop_engine.data.image_set import Split
from reidloop_engine.data.listing import Listing, Rejected, Row, is_image
from reidloop_engine.data.manifest import find_manifest, read_manifest
from reidloop_engine.data.sources import Files
from reidloop_engine.errors import DataError

SPLIT_FOLDER = r"train(ing|_all)?|val(id(ation)?)?|test(ing)?|query|probe|gallery|bounding_box_\w+"
CAMERA_FOLDER = r"c\d+|cam(era)?[ _-]?(\d+|[a-z])"


@dataclass(frozen=True)
class Pattern:
    """A published data set's naming."""

    name: str
    expected: str
    stem: str  # a regular expression with a `person` group
    camera: Callable[[re.Match[str], str], str]  # from the match and the folder's name
    folders: Mapping[str, Split | None] = field(default_factory=dict)
    flat: bool = False  # whether the images may all lie in one folder of any name
    passed_over: tuple[str, ...] = ()  # prefixes of folder names
    junk_id: str | None = None
    distractor_id: str | None = None

    def match(self, path: str) -> re.Match[str] | None:
        return re.fullmatch(self.stem, posixpath.splitext(posixpath.basename(path))[0], re.IGNORECASE)


PATTERNS = (
    Pattern(
        "market",
        "0002_c1s1_000451_03.jpg in bounding_box_train, query, bounding_box_test or one flat folder",
        r"(?P<person>-1|\d+)_c(?P<camera>\d+)(s\d+)?_.+",
        lambda match, _: match["camera"],
        {"bounding_box_train": "train", "query": "query", "bounding_box_test": "gallery"},
        flat=True,
        passed_over=("gt_",),
        junk_id="-1",
        distractor_id="0000",
    ),
    Pattern(
        "viper",
        "PERSON_ANGLE.bmp in cam_a or cam_b",
        r"(?P<person>\d+)_\d+",
        lambda _, folder: folder,
        {"cam_a": None, "cam_b": None},
    ),
    Pattern(
        "cuhk01",
        "PPPPNNN.png, with shots 001 to 004",
        r"(?P<person>\d{4})00(?P<shot>[1-4])",
        lambda match, _: "1" if match["shot"] in "12" else "2",
        flat=True,
    ),
)
LAYOUTS = ("manifest", "folders", *(pattern.name for pattern in PATTERNS))


class UnknownLayoutError(DataError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"Unknown layout: {cause}. Add a manifest.csv with the columns path, person_id and camera, "
            f"or arrange the images as PERSON/CAMERA/IMAGE. The layouts are: {', '.join(LAYOUTS)}."
        )


def list_images(files: Files, layout: str | None = None) -> Listing:
    if layout is not None and layout not in LAYOUTS:
        raise UnknownLayoutError(f"none is named {layout!r}")
    if layout == "manifest" or (layout is None and find_manifest(files)):
        return read_manifest(files)
    paths = [path for path in files if is_image(path)]
    if not paths:
        raise DataError("The upload holds no JPEG, PNG, BMP or WebP image. Check what was packed.")
    for pattern in PATTERNS:
        if pattern.name == layout or (layout is None and _fits(pattern, paths)):
            listing = _read_pattern(pattern, paths)
            break
    else:
        listing = _read_folders(paths, detected=layout is None)
    if others := [path for path in files if not is_image(path)]:
        listing.warnings.append(
            f"{len(others)} files are not JPEG, PNG, BMP or WebP and were passed over, such as {others[0]}."
        )
    return listing


def list_gallery_images(files: Files) -> Listing:
    """Any layout, or one folder of images with no person ids."""
    if find_manifest(files):
        return read_manifest(files, with_times=True)
    try:
        return list_images(files)
    except UnknownLayoutError:
        paths = [path for path in files if is_image(path)]
        if len(set(map(posixpath.dirname, paths))) > 1:
            raise
        warning = "The images lie in one folder with no manifest, so they have no person ids."
        return Listing("unlabelled", [Row(path, "") for path in paths], warnings=[warning])


def ids_in_path(path: str) -> set[str]:
    """Whom some layout might take the file to show: its folders, and the person in a published naming."""
    matches = filter(None, (pattern.match(path) for pattern in PATTERNS))
    return {folder.strip() for folder in path.split("/")[:-1]} | {match["person"] for match in matches}


def _folder_name(path: str) -> str:
    return posixpath.basename(posixpath.dirname(path)).lower()


def _wanted(pattern: Pattern, paths: list[str]) -> list[str]:
    return [path for path in paths if not _folder_name(path).startswith(pattern.passed_over)]


def _fits(pattern: Pattern, paths: list[str]) -> bool:
    paths = _wanted(pattern, paths)
    matching = [path for path in paths if pattern.match(path)]
    if 2 * len(matching) <= len(paths):
        return False
    folders = set(map(posixpath.dirname, matching))
    marked = [folder for folder in folders if posixpath.basename(folder).lower() in pattern.folders]
    # Markers that repeat, as in PERSON/cam_a, are cameras of the folders layout.
    return 0 < len(marked) <= len(pattern.folders) or (pattern.flat and len(folders) == 1)


def _read_pattern(pattern: Pattern, paths: list[str]) -> Listing:
    listing = Listing(pattern.name)
    paths = _wanted(pattern, paths)
    flat = pattern.flat and len({posixpath.dirname(path) for path in paths if pattern.match(path)}) == 1
    for path in paths:
        match, folder = pattern.match(path), _folder_name(path)
        if match is None or not (flat or folder in pattern.folders):
            listing.rejected.append(Rejected(path, f"the name does not fit {pattern.expected}"))
        elif match["person"] != pattern.junk_id:
            person_id = "" if match["person"] == pattern.distractor_id else match["person"]
            split = None if flat else pattern.folders[folder]
            listing.rows.append(Row(path, person_id, pattern.camera(match, folder), split))
    return listing


def _read_folders(paths: list[str], *, detected: bool) -> Listing:
    # The usual depth decides, so that a stray logo beside the people does not move the root.
    folders = {path: path.split("/")[:-1] for path in paths}
    depth = Counter(map(len, folders.values())).most_common(1)[0][0]
    usual = [parts for parts in folders.values() if len(parts) == depth]
    root = next((level for level in range(depth) if len({parts[level] for parts in usual}) > 1), depth)
    if depth - root not in (1, 2):
        raise UnknownLayoutError(f"no person can be read from a path such as {paths[0]!r}")
    people = sorted({parts[root] for parts in usual})
    splits = [name for name in people if re.fullmatch(SPLIT_FOLDER, name, re.IGNORECASE)]
    if detected and splits:
        raise UnknownLayoutError(f"folders such as {splits[0]!r} seem to name splits, not people")
    if detected and all(re.fullmatch(CAMERA_FOLDER, name, re.IGNORECASE) for name in people):
        raise UnknownLayoutError(f"folders such as {people[0]!r} seem to name cameras, not people")
    expected = "PERSON/CAMERA/IMAGE" if depth - root == 2 else "PERSON/IMAGE"
    listing = Listing("folders")
    if depth - root == 1:
        listing.warnings.append(f"There are no cameras: folders such as {people[0]!r} were read as people.")
    for path, parts in folders.items():
        if len(parts) == depth:
            listing.rows.append(Row(path, parts[root], "".join(parts[root + 1 :])))
        else:
            listing.rejected.append(Rejected(path, f"the path does not fit {expected}, as the others do"))
    return listing
