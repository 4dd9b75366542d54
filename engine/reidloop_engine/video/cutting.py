"""Cutting recordings into the crops and the manifest that ingest takes."""

import shutil
import struct
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO

import numpy as np

from reidloop_engine.data.archives import ARCHIVE_FAULTS, Files
from reidloop_engine.data.image_set import Track
from reidloop_engine.data.images import MAX_BYTES
from reidloop_engine.data.listing import Listing, Origin, Rejected, Report, Row
from reidloop_engine.data.manifest import write_manifest
from reidloop_engine.errors import DataError
from reidloop_engine.gpu import gpu_works
from reidloop_engine.video.crops import passages
from reidloop_engine.video.detector_files import DEFAULT_MEGAPIXELS, DetectorChoice
from reidloop_engine.video.frames import Detect, Floats, Frame, image_frames
from reidloop_engine.video.mot_file import GivenDetections, GivenTracks, has_tracks, length_notes, read_mot
from reidloop_engine.video.recordings import Footage, Recording

FORMAT = 1
HEAD = struct.Struct("<BqI")  # the format, the frame's number, and how many boxes follow
BOX_BYTES = 5 * 4

Save = Callable[[str, bytes], None]  # a path and its content

MANIFEST = "manifest.csv"
NO_CROPS = "No video gave a crop of a person. The warnings and the rejected files say why."


# What the detector has found so far, so that a video resumes without detecting again. Tracking and choosing
# cost little and repeat exactly, so this is all that must be saved. It holds no pixels.


@dataclass
class Journal:
    """Reads on in `file` while it has the frames that are asked for, and from there detects and writes."""

    file: IO[bytes]
    detect: Detect

    def __call__(self, frame: Frame) -> Floats:
        start = self.file.tell()
        if len(head := self.file.read(HEAD.size)) == HEAD.size:
            version, number, count = HEAD.unpack(head)
            if (version, number) == (FORMAT, frame.number):
                return np.frombuffer(self.file.read(count * BOX_BYTES), "<f4").reshape(count, 5).copy()
        self.file.seek(start)
        self.file.truncate()
        boxes = self.detect(frame)
        self.file.write(HEAD.pack(FORMAT, frame.number, len(boxes)) + boxes.astype("<f4").tobytes())
        return boxes


class LazyDetector:
    """Loaded at the first frame that needs it: torch and `transformers` take seconds to import."""

    def __init__(self, choice: DetectorChoice) -> None:
        self._choice = choice

    @cached_property
    def _loaded(self) -> Detect:
        from reidloop_engine.video.detector import Detector

        return Detector(self._choice)

    def __call__(self, frame: Frame) -> Floats:
        return self._loaded(frame)


def cut(
    recording: Recording,
    files: Files,
    detect: Detect,
    save: Save,
    progress: Callable[[float], None],
    megapixels: float,
) -> Listing:
    """Saves each track's crops as it ends. A recording that cannot be read is rejected, not an error."""
    from reidloop_engine.video.tracking import FoundTracks  # It loads SciPy, which few importers need.

    listing, last_frame = Listing("video"), 0
    notes: list[str] = []

    def watched(frames: Iterator[Frame]) -> Iterator[Frame]:
        nonlocal last_frame
        for frame in frames:
            yield frame
            last_frame = frame.number
            progress(frame.share)

    try:
        labels = files[recording.labels] if recording.labels else None
        rows = read_mot(files[recording.mot], notes, labels) if recording.mot else None
        frames = _frames(recording, files, notes)
        if rows is None:
            tracker = FoundTracks(detect, megapixels)
            people = tracker.people(watched(tracker.in_batches(frames) if gpu_works() else frames), notes)
        elif has_tracks(rows):
            people = passages(watched(frames), GivenTracks(rows, notes), notes)
        else:
            people = FoundTracks(GivenDetections(rows, notes), None).people(watched(frames), notes)
        for passage in people:
            span = passage.first_frame, passage.last_frame
            track = Track(recording.camera, str(passage.track), recording.name, *span)
            for crop in passage.crops():
                path = f"tracks/{track.key}/{crop.frame:06d}.jpg"
                save(path, crop.jpeg)
                origin = Origin(recording.start, *passage.marks(crop, is_timed=recording.is_timed))
                listing.rows.append(Row(path, "", recording.camera, None, track, crop.frame, origin))
    except (DataError, *ARCHIVE_FAULTS) as fault:
        reason = str(fault) if isinstance(fault, DataError) else f"damaged inside the archive ({fault})"
        listing.rejected.append(Rejected(recording.path, reason))
        return listing
    if rows is not None and len(rows):
        notes += length_notes(rows, last_frame)
    if not listing.rows:
        notes.append(
            "nobody was found in it" if rows is None else "its MOT file gives no usable box of a person"
        )
    listing.warnings += [f"{recording.path}: {note}." for note in notes]
    return listing


def _frames(recording: Recording, files: Files, notes: list[str]) -> Iterator[Frame]:
    from reidloop_engine.video.decoding import video_frames  # It loads FFmpeg.

    if recording.frames:
        yield from image_frames(files, recording.frames, recording.frame_rate)
        return
    with ExitStack() as stack:
        video = stack.enter_context(files[recording.path].open())
        if isinstance(video, zipfile.ZipExtFile):  # each seek backward would read it again from its start
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(video, copy)
            video = copy
        yield from video_frames(video, notes, recording.frame_rate)


# Footage as ingest takes it: crops and a manifest, with what the report must say of each recording.


def cut_footage(
    footage: Footage,
    files: Files,
    detect: Detect,
    save: Save,
    progress: Callable[[Recording, float], None] = lambda recording, share: None,
    megapixels: float = DEFAULT_MEGAPIXELS,
) -> Listing:
    """Saves every recording's crops, the ready ones, and a manifest of them all."""
    copy_crops(footage.listing.rows, files, save)
    parts = [cut(one, files, detect, save, partial(progress, one), megapixels) for one in footage.recordings]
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
