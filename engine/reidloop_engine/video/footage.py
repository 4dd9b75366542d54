"""Telling footage, which must be cut first, from crops."""

from dataclasses import dataclass

from reidloop_engine.data.layouts import OF_FOOTAGE, check_reading, list_images
from reidloop_engine.data.listing import Listing, is_image
from reidloop_engine.data.manifest import find_manifest
from reidloop_engine.data.sources import Files
from reidloop_engine.errors import DataError
from reidloop_engine.video.recordings import Recording, find_recordings, name_cameras

MAX_RECORDINGS = 1000
STRAY_IMAGES = 2  # besides a thumbnail for each recording


@dataclass(frozen=True)
class Footage:
    recordings: list[Recording]
    listing: Listing  # its rows are the ready crops that came with the recordings


def find_footage(
    files: Files, layout: str | None = None, *, pattern: str | None = None, unknown_id: str | None = None
) -> Footage | None:
    """None for crops. Videos among usable crops are cut only with a MOT file, or a named layout."""
    check_reading(layout, pattern)
    if pattern is not None or layout not in (None, *OF_FOOTAGE):
        return None
    found = list(find_recordings(files))
    if not layout and find_manifest(files):  # then images are what the manifest says, and never frames
        found = [one for one in found if not one.frames]
    if layout and not found:
        raise DataError(
            f"The layout is {layout!r}, but there is no MP4, MKV, MOV or AVI video, no folder of frames with "
            "a MOT file of the same name, and no MOTChallenge sequence. Check what was packed."
        )
    if not found:
        return None
    used = {path for one in found for path in (one.path, *one.frames, one.mot)}
    others = {path: file for path, file in files.items() if path not in used}
    listing = _ready_crops(others, len(found), unknown_id)
    if listing.rows and not layout and not any(one.mot or one.frames for one in found):
        return None
    if len(found) > MAX_RECORDINGS:
        raise DataError(
            f"The upload passes the limit of {MAX_RECORDINGS:,} videos. Send it in several updates."
        )
    listing.layout = "mot" if all(one.is_sequence for one in found) else "video"
    strays = [path for path in others if path.lower().endswith(".txt")]
    if strays and not all(one.mot or one.frames for one in found):
        listing.warnings.append(
            f"{len(strays)} text files were passed over, such as {strays[0]}. A MOT file must have its "
            "video's name, as gate.txt beside gate.mp4."
        )
    return Footage(name_cameras(found, listing.warnings), listing)


def _ready_crops(others: Files, recordings: int, unknown_id: str | None) -> Listing:
    pictures = list(filter(is_image, others))
    if find_manifest(others):
        return list_images(others, unknown_id=unknown_id)
    cause = "they are too few to be crops of people."
    if len(pictures) > recordings + STRAY_IMAGES:
        try:
            return list_images(others, unknown_id=unknown_id)
        except DataError as fault:
            cause = str(fault)
    passed_over = (
        f"{len(pictures)} images beside the videos were passed over, such as {min(pictures, default='')}"
    )
    return Listing("video", warnings=[f"{passed_over}: {cause}"] if pictures else [])
