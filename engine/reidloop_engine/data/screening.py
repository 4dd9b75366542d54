"""Decoding every listed image, so that no bad file is met during training."""

from collections.abc import Callable

from PIL.Image import Image

from reidloop_engine.data import images
from reidloop_engine.data.listing import MAX_ID_LENGTH, Listing, Rejected, Row, is_valid_id
from reidloop_engine.data.report import Report
from reidloop_engine.data.sources import Files
from reidloop_engine.errors import DataError

MAX_REJECTED_SHARE = 0.2
MAX_LISTED_REJECTIONS = 1000


def screen(
    files: Files,
    listing: Listing,
    report: Report,
    progress: Callable[[float], None],
    observe: Callable[[Row, Image], None] = lambda row, image: None,
) -> list[Row]:
    """The usable rows, which `observe` sees. The others go into the report, and too many are an error."""
    usable, rejected = [], list(listing.rejected)
    for done, row in enumerate(listing.rows, 1):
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


def _decode(files: Files, row: Row) -> Image:
    if not (is_valid_id(row.person_id) and is_valid_id(row.camera)):
        raise DataError(f"an id has a control character, or more than {MAX_ID_LENGTH} characters")
    if not row.person_id and row.split in ("train", "query"):
        raise DataError(f"a {row.split} image needs a person id; only the gallery may hold distractors")
    return images.decode(files[row.path].read(images.MAX_BYTES))
