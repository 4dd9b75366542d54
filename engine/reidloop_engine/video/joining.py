"""Footage as ingest takes it: crops and a manifest, with what the report must say of each recording."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from reidloop_engine.data.images import MAX_BYTES
from reidloop_engine.data.listing import Listing, Row
from reidloop_engine.data.manifest import write_manifest
from reidloop_engine.data.report import Report
from reidloop_engine.data.sources import Files
from reidloop_engine.errors import DataError
from reidloop_engine.video.boxes import Detect
from reidloop_engine.video.cutting import Save, cut
from reidloop_engine.video.footage import Footage
from reidloop_engine.video.recordings import Recording

MANIFEST = "manifest.csv"
NO_CROPS = "No video gave a crop of a person. The warnings and the rejected files say why."


def cut_footage(
    footage: Footage,
    files: Files,
    detect: Detect,
    save: Save,
    progress: Callable[[Recording, float], None] = lambda recording, share: None,
) -> Listing:
    """Saves every recording's crops, the ready ones, and a manifest of them all."""
    copy_crops(footage.listing.rows, files, save)
    parts = [cut(one, files, detect, save, partial(progress, one)) for one in footage.recordings]
    listing = joined(footage.listing, parts)
    save_manifest(listing.rows, save)
    return listing


def copy_crops(rows: Iterable[Row], files: Files, save: Save) -> None:
    for path in dict.fromkeys(row.path for row in rows):
        with suppress(DataError):  # ingest then rejects it by name
            save(path, files[path].read(MAX_BYTES))


def save_manifest(rows: Iterable[Row], save: Save) -> None:
    save(MANIFEST, write_manifest(rows).encode())


def joined(first: Listing, parts: Iterable[Listing]) -> Listing:
    whole = Listing(first.layout)
    for part in (first, *parts):
        whole.rows += part.rows
        whole.rejected += part.rejected
        whole.warnings += part.warnings
    return whole


def add_findings(report: Report, findings: Listing) -> None:
    """To ingest's report on the crops, which knows nothing of the videos."""
    report.layout = findings.layout
    report.warnings[:0] = findings.warnings
    report.rejected[:0] = findings.rejected
    if len(report.rejected) == len(findings.rejected) and not report.images:
        report.errors = [NO_CROPS]
