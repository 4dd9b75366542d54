"""Choosing how an upload is read: by a pattern, a manifest, a published layout or its folders."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress

from reidloop_engine.data.archives import Files
from reidloop_engine.data.checks import NAMED_IN_A_WARNING, forget_unknown
from reidloop_engine.data.folder_levels import (
    UnknownLayoutError,
    read_tracks,
    saved_by_tracker,
)
from reidloop_engine.data.folders import MARS_NAME, PathPattern, PatternError, read_by_pattern, read_folders
from reidloop_engine.data.image_set import clean_id
from reidloop_engine.data.listing import (
    LARGE_BYTES,
    RARE_SUFFIXES,
    Listing,
    Row,
    is_image,
    is_video,
    settle_tracks,
    with_offset,
)
from reidloop_engine.data.manifest import find_manifest, read_manifest
from reidloop_engine.data.published import PATTERNS, Folders, by_folder, detect, read_pattern
from reidloop_engine.data.recording_paths import RecordingPattern, is_for_recordings
from reidloop_engine.errors import DataError

OF_FOOTAGE = ("video", "mot")  # their crops are cut before ingest
LAYOUTS = ("manifest", "folders", "tracks", *OF_FOOTAGE, *(pattern.name for pattern in PATTERNS))
NAME_VIDEO = "To use them too, name the layout video."
NOTHING_TO_LEARN = "has neither {person} nor {track}, so nothing could be learned"


def check_reading(layout: str | None, pattern: str | None, *, gallery: bool = False) -> None:
    """Raises DataError for choices that could fit no upload."""
    if layout is not None and layout not in LAYOUTS:
        raise UnknownLayoutError(f"none is named {layout!r}", f"Choose one of: {', '.join(LAYOUTS)}.")
    if pattern is None:
        return
    if layout not in (None, *OF_FOOTAGE):
        raise PatternError(pattern, "takes the place of a layout, so give only one of them")
    if layout or is_for_recordings(pattern):
        RecordingPattern(pattern)
    elif not (
        {"person", "track"} & (fields := set(PathPattern(pattern).fields)) or fields == {"camera"} or gallery
    ):
        raise PatternError(pattern, NOTHING_TO_LEARN)


def list_images(
    files: Files,
    layout: str | None = None,
    *,
    pattern: str | None = None,
    unknown_id: str | None = None,
    timezone: str | None = None,
    frame_rate: float | None = None,
) -> Listing:
    """It takes every option of an upload, though a site's crops have no use for times."""
    listing = _list(files, layout, pattern, unknown_id, gallery=False)
    listing.warnings += listing.split_warnings
    listing.warnings += _uncut_videos(files)
    return listing


def _uncut_videos(files: Files) -> Iterator[str]:
    if videos := list(filter(is_video, files)):
        yield f"{len(videos)} videos were not cut, such as {videos[0]}. {NAME_VIDEO}"


def list_gallery_images(
    files: Files,
    layout: str | None = None,
    *,
    pattern: str | None = None,
    unknown_id: str | None = None,
    timezone: str | None = None,
    frame_rate: float | None = None,
) -> Listing:
    """Any layout, or one folder of images with no person ids."""
    try:
        listing = _list(files, layout, pattern, unknown_id, gallery=True)
    except UnknownLayoutError:
        paths = [path for path in files if is_image(path)]
        if len(set(map(posixpath.dirname, paths))) > 1:
            raise
        warning = "The images lie in one folder with no manifest, so they have no person ids."
        listing = Listing("unlabelled", [Row(path, "") for path in paths], warnings=[warning])
    listing.warnings += _uncut_videos(files)
    if timezone:
        times = listing.captured_at.items()
        listing.captured_at = {path: with_offset(time, timezone, path) for path, time in times}
    if listing.layout != "manifest":
        # An import resumes by counting rows, so this order must not change.
        listing.rows.sort(key=lambda row: row.path.lower().endswith(RARE_SUFFIXES))
    return listing


def _list(
    files: Files, layout: str | None, pattern: str | None, unknown_id: str | None, *, gallery: bool
) -> Listing:
    check_reading(layout, pattern, gallery=gallery)
    if layout in OF_FOOTAGE:
        raise DataError(f"The layout is {layout!r}, but the upload holds no video or sequence of frames.")
    if pattern is not None and is_for_recordings(pattern):
        raise PatternError(pattern, "is for videos, but the upload holds none")
    if pattern is not None and not (gallery or {"person", "track"} & set(PathPattern(pattern).fields)):
        raise PatternError(pattern, NOTHING_TO_LEARN)
    if layout == "manifest" or (layout is None and pattern is None and find_manifest(files)):
        listing = read_manifest(files, with_times=gallery)
    else:
        listing = _read_names(files, layout, pattern, gallery)
    if unknown_id:
        forget_unknown(listing, unknown_id, keep_rows=gallery)
    settle_tracks(listing, share_ids=not gallery)
    if _code_page_may_matter(files, listing):
        listing.warnings.append(
            "Some file names are not UTF-8, and were read in the DOS code page 437. If ids look wrong or "
            "files seem to be missing, send the folder itself with `reidloop upload`, or zip it in UTF-8."
        )
    return listing


def large_files(files: Files) -> list[str]:
    """A warning that names those which are neither images nor videos, since they may be footage."""
    sizes = {path: file.size for path, file in files.items() if not (is_image(path) or is_video(path))}
    large = sorted((path for path in sizes if sizes[path] >= LARGE_BYTES), key=lambda path: -sizes[path])
    named = ", ".join(large[:NAMED_IN_A_WARNING]) + " and more" * (len(large) > NAMED_IN_A_WARNING)
    advice = "If they are videos, give them the ending .mp4, or export them again as MP4."
    return [f"{len(large)} large files were passed over: {named}. {advice}"] if large else []


def _code_page_may_matter(files: Files, listing: Listing) -> bool:
    if listing.layout == "manifest":
        return bool(listing.rejected) and any(file.legacy_name for file in files.values())
    return any(
        files[row.path].legacy_name and not (row.person_id + row.camera).isascii() for row in listing.rows
    )


def _read_names(files: Files, layout: str | None, pattern: str | None, gallery: bool) -> Listing:
    folders = by_folder(filter(is_image, files))
    if not folders:
        raise DataError(
            "The upload holds no JPEG, PNG, BMP or WebP image. Check what was packed: "
            "an archive inside an archive is not opened."
            + "".join(f" {warning}" for warning in large_files(files))
        )
    if pattern is not None:
        listing = read_by_pattern(PathPattern(pattern), folders)
    elif layout == "tracks":
        listing = read_tracks(folders, detected=False)
    elif layout == "folders":
        listing = read_folders(folders, named=True, gallery=gallery)
    elif layout:
        listing = read_pattern(next(one for one in PATTERNS if one.name == layout), files, folders)
    else:
        listing = _detect(files, folders, gallery)
    lists = tuple(name for one in PATTERNS if one.name == listing.layout for name in one.lists)
    if others := [path for path in files if not (is_image(path) or path.lower().endswith(lists))]:
        others.sort(key=lambda path: files[path].size < LARGE_BYTES)
        listing.warnings.append(
            f"{len(others)} files are not JPEG, PNG, BMP or WebP and were passed over, such as {others[0]}."
        )
    return listing


def _detect(files: Files, folders: Folders, gallery: bool) -> Listing:
    published = detect(files, folders)
    if published is None:
        if saved_by_tracker(folders, gallery=gallery):
            return read_tracks(folders, detected=True)
        return read_folders(folders, named=False, gallery=gallery)
    listing = read_pattern(published, files, folders)
    if published.caution:
        listing.warnings.append(published.caution)
    if gallery and published.name == "cuhk01" and len({row.person_id for row in listing.rows}) == 1:
        listing.warnings.append(
            f"Names such as {listing.rows[0].path} were read as CUHK01's, and all as one person. "
            "If they only count the images, give the pattern *."
        )
    if published.name == "market" and any(published.match(one.path) for one in listing.rejected):
        with suppress(UnknownLayoutError):  # some of its folders may have been renamed
            renamed = read_folders(folders, named=False, gallery=gallery)
            if len(renamed.rejected) < len(listing.rejected) and all(row.split for row in renamed.rows):
                return renamed
    return listing


def ids_in_path(path: str) -> set[str]:
    """Whom some layout might take the file to show: its folders, and the person in a published naming."""
    folders = path.split("/")[:-1]
    ids = {*map(str.strip, folders), *map(clean_id, folders)}
    if mars := re.match(MARS_NAME, posixpath.basename(path), re.IGNORECASE):
        ids.add(mars["person"])
    for pattern in PATTERNS:
        if match := pattern.match(path):
            # Outside the markers nothing says which of them the file belongs to.
            marker = pattern.marker(posixpath.dirname(path))
            if marker or not pattern.lists:
                ids.add(pattern.person(match, marker) if marker else match["person"])
    return ids
