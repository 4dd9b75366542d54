"""The cut stage, of which a job has one for each video, and joining their crops to the upload's archive."""

import shutil
import tempfile
import time
from typing import IO

from pydantic import BaseModel
from sqlalchemy.orm import Session

from reidloop_engine.data.listing import Listing
from reidloop_engine.data.manifest import read_manifest, write_manifest
from reidloop_engine.video.cutting import MANIFEST, Journal, LazyDetector, copy_crops, cut
from reidloop_services.core.db.base import new_id
from reidloop_services.core.objects import discard, empty_trash
from reidloop_services.jobs.attempt import Attempt, StoppedError, discard_artifacts
from reidloop_services.jobs.kinds import Step
from reidloop_services.jobs.tables import Artifact
from reidloop_services.sites.tables import Upload
from reidloop_services.uploads.archives import (
    DESCRIPTION,
    FINDINGS,
    Description,
    Findings,
    Video,
    new_zip,
    open_archive,
    videos_of,
)


class Cut(BaseModel):
    number: int
    video: str  # its path in the upload
    tracks: int | None = None
    images: int | None = None


CUT = Step("cut", "gpu", "reidloop_services.uploads.cut:run_cut", Cut, writes=("detections",), on_demand=True)


def run_cut(attempt: Attempt) -> None:
    part = CUT.output_of(attempt.stage)
    with attempt.db.read() as session:
        upload = session.get_one(Upload, attempt.job.upload_id)
        video = videos_of(session, upload.id)[part.number - 1]
    folder, journal = upload.folder, f"detections-{video.number}"
    crops_key = attempt.key(folder, "crops")
    with tempfile.TemporaryFile() as file:
        listing = video.key and _cut(
            attempt, video.key, crops_key, Checkpoints(attempt, folder, journal, file)
        )
    with attempt.write() as (session, stage):
        video = session.get_one(Video, video.id)
        discard_artifacts(session, Artifact.job_id == attempt.job.id, Artifact.name == journal)
        if listing and video.key:
            discard(session, video.key)
            video.key, video.crops_key, video.findings = None, crops_key, Findings.of(listing).model_dump()
            part.tracks, part.images = len({row.track for row in listing.rows}), len(listing.rows)
            CUT.record(stage, part)
        else:  # an erasure has deleted the video, or an earlier attempt got past this point
            discard(session, crops_key)
    empty_trash(attempt.context)
    with attempt.finish("succeeded" if video.crops_key else "skipped"):
        pass


def _cut(attempt: Attempt, video_key: str, crops_key: str, checkpoints: "Checkpoints") -> Listing:
    choice = attempt.settings.detector_choice
    detect = Journal(checkpoints.file, LazyDetector(choice))
    with open_archive(attempt.store, video_key) as files, new_zip(attempt.store, crops_key) as crops:
        recording = Description.model_validate_json(files[DESCRIPTION].load()).recording
        listing = cut(recording, files, detect, crops.writestr, checkpoints.after_frame, choice.megapixels)
        crops.writestr(MANIFEST, write_manifest(listing.rows, listing.captured_at))
    return listing


# Saving what the detector has found, so that a later attempt at a video goes on from there.


class Checkpoints:
    """Keeps the journal of detections as an artifact, and starts `file` with the last one that was kept."""

    def __init__(self, attempt: Attempt, folder: str, name: str, file: IO[bytes]) -> None:
        self._attempt, self._folder, self._name, self.file = attempt, folder, name, file
        if saved := attempt.artifacts.get(name):
            with attempt.store.open(saved) as source:
                shutil.copyfileobj(source, file)
        self._saved_bytes, self._saved_at = file.tell(), time.monotonic()
        file.seek(0)

    def after_frame(self, share: float) -> None:
        attempt = self._attempt
        attempt.progress(share)
        attempt.saves_before_stopping = True
        is_due = time.monotonic() - self._saved_at >= attempt.settings.checkpoint_seconds
        if (is_due or attempt.asked_to_stop) and self.file.tell() > self._saved_bytes:
            self._save()
        if attempt.asked_to_stop:
            raise StoppedError

    def _save(self) -> None:
        attempt, size = self._attempt, self.file.tell()
        key = attempt.key(self._folder, f"detections-{size}")
        self.file.seek(0)
        attempt.store.put(key, self.file)
        self.file.seek(size)
        with attempt.write() as (session, _):
            attempt.keep(session, self._name, key)
        self._saved_bytes, self._saved_at = size, time.monotonic()


# Joining the videos' crops to the upload's archive, which is then like any upload of tracks.


def join_crops(attempt: Attempt, upload: Upload) -> None:
    """If an erasure changes one of the parts meanwhile, it looks again."""

    def parts_in(session: Session) -> list[str]:
        archive_key, videos = session.get_one(Upload, upload.id).archive_key, videos_of(session, upload.id)
        return [key for key in (archive_key, *(video.crops_key for video in videos)) if key]

    while True:
        with attempt.db.read() as session:
            if len(parts := parts_in(session)) < 2:
                return
        key = attempt.key(upload.folder, f"{new_id()}/archive")
        _store_joined(attempt, parts, key)
        with attempt.write() as (session, _):
            if parts_in(session) == parts:
                discard(session, *parts)
                session.get_one(Upload, upload.id).archive_key = key
                for video in videos_of(session, upload.id):
                    video.crops_key = None
            else:
                discard(session, key)
        empty_trash(attempt.context)


def _store_joined(attempt: Attempt, parts: list[str], key: str) -> None:
    whole = Listing("manifest")
    with new_zip(attempt.store, key) as archive:
        for part in parts:
            with open_archive(attempt.store, part) as files:
                own = read_manifest(files, with_times=True)
                copy_crops(own.rows, files, archive.writestr)
                whole.rows += own.rows
                whole.captured_at |= own.captured_at
                if FINDINGS in files:
                    archive.writestr(FINDINGS, files[FINDINGS].load())
        archive.writestr(MANIFEST, write_manifest(whole.rows, whole.captured_at))
