"""What an import's archive holds, and the items that its images make."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

import numpy as np

from reidloop_engine.data.archives import Files
from reidloop_engine.data.layouts import list_gallery_images
from reidloop_engine.data.listing import Listing, Row, is_image
from reidloop_engine.data.manifest import find_manifest, read_manifest
from reidloop_engine.errors import DataError
from reidloop_engine.video.recordings import STRAY_IMAGES, Footage, find_footage, find_recordings
from reidloop_services.core.db.base import as_utc
from reidloop_services.galleries.entries import Entry
from reidloop_services.imports.job import ImportRequest
from reidloop_services.models.schemas import Photo

TRACK_IMAGES = 16  # of a longer track, so many are used, evenly spread


def footage_in(files: Files, request: ImportRequest) -> Footage | None:
    """A gallery takes more arrangements of crops than a site does, and a stray video must not hide them."""
    if request.pattern:
        return None
    if not request.layout:
        found = [*find_recordings(files)]
        has_crops = find_manifest(files) or sum(map(is_image, files)) > len(found) + STRAY_IMAGES
        if has_crops and not any(one.mot or one.frames for one in found):
            return None
    footage = find_footage(files, **request.keywords())
    if footage and find_manifest(files):
        with suppress(DataError):
            footage.listing.captured_at = read_manifest(files, with_times=True).captured_at
    return footage


def files_of_footage(files: Files, footage: Footage) -> set[str]:
    """All that cutting it needs."""
    descriptions = {path for path in files if posixpath.basename(path).lower() == "seqinfo.ini"}
    return descriptions.union(*(recording.paths for recording in footage.recordings))


def list_crops(files: Files, request: ImportRequest) -> Listing:
    """In the order of enrolment."""
    return with_whole_tracks(list_gallery_images(files, **request.keywords()), request)


def with_whole_tracks(listing: Listing, request: ImportRequest) -> Listing:
    """Each track's rows together, and all with its person id, so that an erasure takes them all."""
    if not request.whole_tracks:
        return listing
    groups: dict[object, list[Row]] = defaultdict(list)
    for place, row in enumerate(listing.rows):
        groups[row.track or place].append(row)
    rows: list[Row] = []
    for group in groups.values():
        person_id = next((row.person_id for row in group if row.person_id), "")
        rows += (row._replace(person_id=person_id) for row in sorted(group, key=lambda row: row.frame or 0))
    return replace(listing, rows=rows)


def by_item(rows: Sequence[Row], request: ImportRequest) -> list[list[Row]]:
    runs = groupby(enumerate(rows), lambda pair: (request.whole_tracks and pair[1].track) or pair[0])
    return [[row for _, row in run] for _, run in runs]


def as_entry(rows: Sequence[Row], files: Files, listing: Listing, request: ImportRequest) -> Entry:
    """A track's metadata says where in the footage it is."""
    first, spread = rows[0], np.linspace(0, len(rows) - 1, min(len(rows), TRACK_IMAGES)).round().astype(int)
    photos = [Photo(rows[place].path, files[rows[place].path].load()) for place in spread]
    times = sorted(as_utc(listing.captured_at[row.path]) for row in rows if row.path in listing.captured_at)
    entry = Entry(photos, first.person_id, first.camera, next(iter(times), None))
    if (track := first.track) is None:
        return entry
    where: dict[str, object] = {"recording": track.recording or None}
    if request.whole_tracks:
        where |= {"first_frame": track.first_frame, "last_frame": track.last_frame}
        entry = replace(entry, captured_until=max(times, default=None))
    else:
        where["frame"] = first.frame
    known = {name: value for name, value in where.items() if value is not None}
    return replace(entry, track_id=track.track_id, metadata=known or None)
