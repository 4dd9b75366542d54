"""Reading people and cameras from folder and file names."""

import posixpath
import re
from collections import Counter

from reidloop_engine.data.listing import Listing, Rejected, Row, is_image
from reidloop_engine.data.manifest import find_manifest, read_manifest
from reidloop_engine.data.patterns import PATTERNS, Pattern
from reidloop_engine.data.published import Folders, by_folder, detect, read_pattern
from reidloop_engine.data.sources import Files
from reidloop_engine.errors import DataError

SPLIT_FOLDER = (
    r"train(ing|_all)?|val(id(ation)?)?|test(ing|_probe|_gallery)?|query|probe|gallery|bounding_box_\w+"
    r"|mask_(train|test)_v2|(single|multi)_shot"
)
CAMERA_FOLDER = r"c\d+|cam(era)?[ _-]?(\d+|[a-z])"
LAYOUTS = ("manifest", "folders", *(pattern.name for pattern in PATTERNS))


class UnknownLayoutError(DataError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"Unknown layout: {cause}. Add a manifest.csv with the columns path, person_id and camera, "
            f"arrange the images as PERSON/CAMERA/IMAGE, or name one of the layouts: {', '.join(LAYOUTS)}."
        )


def list_images(files: Files, layout: str | None = None) -> Listing:
    if layout is not None and layout not in LAYOUTS:
        raise UnknownLayoutError(f"none is named {layout!r}")
    by_manifest = layout == "manifest" or (layout is None and find_manifest(files))
    listing = read_manifest(files) if by_manifest else _read_names(files, layout)
    if _code_page_may_matter(files, listing):
        listing.warnings.append(
            "Some file names are not UTF-8, and were read in the DOS code page 437. If ids look wrong or "
            "files seem to be missing, send the folder itself with `reidloop upload`, or zip it in UTF-8."
        )
    return listing


def _code_page_may_matter(files: Files, listing: Listing) -> bool:
    if listing.layout == "manifest":
        return bool(listing.rejected) and any(file.legacy_name for file in files.values())
    return any(
        files[row.path].legacy_name and not (row.person_id + row.camera).isascii() for row in listing.rows
    )


def _read_names(files: Files, layout: str | None) -> Listing:
    folders = by_folder(filter(is_image, files))
    if not folders:
        raise DataError(
            "The upload holds no JPEG, PNG, BMP or WebP image. Check what was packed: "
            "an archive inside an archive is not opened."
        )
    named: Pattern | None = next((pattern for pattern in PATTERNS if pattern.name == layout), None)
    pattern = named if layout else detect(files, folders)
    listing = (
        read_pattern(pattern, files, folders) if pattern else _read_folders(folders, detected=not layout)
    )
    if pattern and pattern.caution and not layout:
        listing.warnings.append(pattern.caution)
    lists = tuple(pattern.lists if pattern else ())
    if others := [path for path in files if not (is_image(path) or path.lower().endswith(lists))]:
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
    ids = {folder.strip() for folder in path.split("/")[:-1]}
    for pattern in PATTERNS:
        if match := pattern.match(path):
            # Outside the markers nothing says which of them the file belongs to.
            marker = pattern.marker(posixpath.dirname(path))
            if marker or not pattern.lists:
                ids.add(pattern.person(match, marker) if marker else match["person"])
    return ids


def _read_folders(folders: Folders, *, detected: bool) -> Listing:
    # The usual depth decides, so that a stray logo beside the people does not move the root.
    levels = {folder: folder.split("/") if folder else [] for folder in folders}
    depths = Counter(len(levels[folder]) for folder, paths in folders.items() for _ in paths)
    depth = depths.most_common(1)[0][0]
    usual = [parts for parts in levels.values() if len(parts) == depth]
    root = next((level for level in range(depth) if len({parts[level] for parts in usual}) > 1), depth)
    if depth - root not in (1, 2):
        example = next(iter(folders.values()))[0]
        raise UnknownLayoutError(f"no person can be read from a path such as {example!r}")
    people = sorted({parts[root] for parts in usual})
    splits = [name for name in people if re.fullmatch(SPLIT_FOLDER, name, re.IGNORECASE)]
    if detected and splits:
        raise UnknownLayoutError(f"folders such as {splits[0]!r} seem to name splits, not people")
    if detected and all(re.fullmatch(CAMERA_FOLDER, name, re.IGNORECASE) for name in people):
        raise UnknownLayoutError(f"folders such as {people[0]!r} seem to name cameras, not people")
    cameras = sorted({parts[-1] for parts in usual}) if depth - root == 2 else []
    if detected and cameras and all(re.fullmatch(SPLIT_FOLDER, name, re.IGNORECASE) for name in cameras):
        raise UnknownLayoutError(f"folders such as {cameras[0]!r} seem to name splits, not cameras")
    expected = "PERSON/CAMERA/IMAGE" if depth - root == 2 else "PERSON/IMAGE"
    listing = Listing("folders")
    if depth - root == 1:
        listing.warnings.append(f"There are no cameras: folders such as {people[0]!r} were read as people.")
    misfit = f"the path does not fit {expected}, as the others do"
    for folder, parts in levels.items():
        if len(parts) == depth:
            listing.rows += [Row(path, parts[root], "".join(parts[root + 1 :])) for path in folders[folder]]
        else:
            listing.rejected += [Rejected(path, misfit) for path in folders[folder]]
    listing.rows.sort()
    return listing
