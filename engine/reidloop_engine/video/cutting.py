"""Cutting one recording into crops."""

import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property

from reidloop_engine.data.entries import ARCHIVE_FAULTS
from reidloop_engine.data.listing import Listing, Rejected, Row
from reidloop_engine.data.sources import Files
from reidloop_engine.data.tracks import Track
from reidloop_engine.errors import DataError, TrackerError
from reidloop_engine.video.boxes import Detect, Floats, Follower
from reidloop_engine.video.decoding import video_frames
from reidloop_engine.video.detector_files import DetectorChoice
from reidloop_engine.video.frames import Frame, image_frames
from reidloop_engine.video.given import GivenDetections, GivenTracks, has_tracks
from reidloop_engine.video.mot_file import read_mot
from reidloop_engine.video.passages import passages
from reidloop_engine.video.recordings import Recording

Save = Callable[[str, bytes], None]  # a path and its content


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
    recording: Recording, files: Files, detect: Detect, save: Save, progress: Callable[[float], None]
) -> Listing:
    """Saves each track's crops as it ends. A recording that cannot be read is rejected, not an error."""
    listing, last_frame = Listing("video"), 0
    notes: list[str] = []

    def watched(frames: Iterator[Frame]) -> Iterator[Frame]:
        nonlocal last_frame
        for frame in frames:
            yield frame
            last_frame = frame.number
            progress(frame.share)

    try:
        rows = read_mot(files[recording.mot], notes) if recording.mot else None
        if rows is not None and has_tracks(rows):
            follower: Follower = GivenTracks(rows)
        else:
            follower = built_in_tracker(detect if rows is None else GivenDetections(rows))
        for passage in passages(watched(_frames(recording, files, notes)), follower, notes):
            span = passage.first_frame, passage.last_frame
            track = Track(recording.camera, str(passage.track), recording.name, *span)
            for crop in passage.crops():
                path = f"tracks/{track.key}/{crop.frame:06d}.jpg"
                save(path, crop.jpeg)
                listing.rows.append(Row(path, "", recording.camera, track=track, frame=crop.frame))
    except (DataError, *ARCHIVE_FAULTS) as fault:
        reason = str(fault) if isinstance(fault, DataError) else f"damaged inside the archive ({fault})"
        listing.rejected.append(Rejected(recording.path, reason))
        return listing
    if rows is not None and len(rows) and rows["frame"][-1] > last_frame:
        notes.append(f"it ends at frame {last_frame}, and its MOT file goes on to frame {rows['frame'][-1]}")
    if not listing.rows:
        notes.append(
            "nobody was found in it" if rows is None else "its MOT file gives no usable box of a person"
        )
    listing.warnings += [f"{recording.path}: {note}." for note in notes]
    return listing


def built_in_tracker(detect: Detect) -> Follower:
    """Imported here, so that a machine without OpenCV's system libraries can still use MOT files."""
    try:
        from reidloop_engine.video.tracking import FoundTracks
    except ImportError as error:
        raise TrackerError(
            f"The built-in tracker cannot be loaded ({error}). It needs OpenCV's system libraries: on Debian "
            "or Ubuntu, run `apt-get install libgl1 libglib2.0-0`. Or put a MOT file beside each video."
        ) from error
    return FoundTracks(detect)


def _frames(recording: Recording, files: Files, notes: list[str]) -> Iterator[Frame]:
    if recording.frames:
        yield from image_frames(files, recording.frames)
        return
    with ExitStack() as stack:
        video = stack.enter_context(files[recording.path].open())
        if isinstance(video, zipfile.ZipExtFile):  # each seek backward would read it again from its start
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(video, copy)
            video = copy
        yield from video_frames(video, notes)
