"""Decoding every listed image, so that no bad file is met during training."""

from collections.abc import Callable

from PIL.Image import Image

from reidloop_engine.data import images
from reidloop_engine.data.listing import MAX_ID_LENGTH, Listing, Rejected, Row, clean_id, is_valid_id
from reidloop_engine.data.report import Example, Report
from reidloop_engine.data.sources import Files
from reidloop_engine.errors import DataError

MAX_REJECTED_SHARE = 0.2
MAX_LISTED_REJECTIONS = 1000
EXAMPLES = 5


def screen(
    files: Files,
    listing: Listing,
    report: Report,
    progress: Callable[[float], None],
    observe: Callable[[Row, Image], None] = lambda row, image: None,
) -> list[Row]:
    """The usable rows, which `observe` sees. The others go into the report, and too many are an error."""
    usable, rejected = [], list(listing.rejected)
    for done, listed in enumerate(listing.rows, 1):
        # Not before now: the list of erasures may know a person only by the spelling that the upload has.
        row = listed._replace(person_id=clean_id(listed.person_id))
        try:
            observe(row, _decode(files, row))
            usable.append(row)
        except DataError as fault:
            rejected.append(Rejected(row.path, str(fault)))
        progress(done / len(listing.rows))
    report.layout = listing.layout
    report.images = len(usable)
    report.people = len({row.person_id for row in usable} - {""})
    report.cameras = len({row.camera for row in usable} - {""})
    report.tracks = len({row.track for row in usable if row.track})
    report.examples = _examples(usable)
    report.warnings += listing.warnings
    report.rejected = rejected[:MAX_LISTED_REJECTIONS]
    if len(rejected) > MAX_LISTED_REJECTIONS:
        report.warnings.append(f"Of {len(rejected)} rejected files, {MAX_LISTED_REJECTIONS} are listed.")
    total = len(usable) + len(rejected)
    if len(rejected) > MAX_REJECTED_SHARE * total:
        raise DataError(
            f"{len(rejected)} of {total} images were rejected, more than the limit of "
            f"{MAX_REJECTED_SHARE:.0%}. The first is {rejected[0].path}: {rejected[0].reason}. "
            "Mend or remove the files that the report lists."
        )
    if not usable:
        raise DataError("The upload lists no usable image. Check the manifest or the file names.")
    return usable


def _examples(rows: list[Row]) -> list[Example]:
    """From the first row to the last, and of each kind that there is."""
    kinds = {(row.split, bool(row.person_id), bool(row.track)): index for index, row in enumerate(rows)}
    spread = [step * (len(rows) - 1) // (EXAMPLES - 1) for step in range(EXAMPLES)] if rows else []
    chosen = (rows[index] for index in sorted([*dict.fromkeys([*kinds.values(), *spread])][:EXAMPLES]))
    return [
        Example(row.path, row.person_id, row.camera, row.track.track_id if row.track else "", row.split or "")
        for row in chosen
    ]


def _decode(files: Files, row: Row) -> Image:
    if not all(map(is_valid_id, (row.person_id, row.camera, *(row.track[1:3] if row.track else ())))):
        raise DataError(f"an id has a control character, or more than {MAX_ID_LENGTH} characters")
    if not (row.person_id or row.is_unnamed_track) and row.split in ("train", "query"):
        needs = "a person id or a track id" if row.split == "train" else "a person id"
        raise DataError(f"a {row.split} image needs {needs}; only the gallery may hold distractors")
    return images.decode(files[row.path].read(images.MAX_BYTES))
