"""The cut stage: one for each video, which ingest puts before itself when it finds footage."""

import shutil
import tempfile
import time
from typing import IO

from reidloop_engine.data.listing import Listing
from reidloop_engine.video.cutting import LazyDetector, cut
from reidloop_engine.video.joining import save_manifest
from reidloop_engine.video.journal import Journal
from reidloop_services.footage.findings import Findings
from reidloop_services.footage.tables import Video
from reidloop_services.footage.videos import videos_of
from reidloop_services.footage.zips import new_zip, open_archive, recording_in
from reidloop_services.jobs.artifacts import discard_artifacts
from reidloop_services.jobs.attempt import Attempt, StoppedError
from reidloop_services.jobs.tables import Artifact
from reidloop_services.objects.trash import discard, empty_trash
from reidloop_services.storage import keys
from reidloop_services.updates.job import CUT


def run_cut(attempt: Attempt) -> None:
    part = CUT.output_of(attempt.stage)
    with attempt.db.read() as session:
        video = videos_of(session, str(attempt.job.upload_id))[part.number - 1]
    folder, journal = keys.upload(str(attempt.job.domain_id), video.upload_id), f"detections-{video.number}"
    crops_key = attempt.key(folder, "crops")
    with tempfile.TemporaryFile() as file:
        listing = video.key and _cut(
            attempt, video.key, crops_key, _Checkpoints(attempt, folder, journal, file)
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


def _cut(attempt: Attempt, video_key: str, crops_key: str, checkpoints: "_Checkpoints") -> Listing:
    detect = Journal(checkpoints.file, LazyDetector(attempt.settings.detector_choice))
    with open_archive(attempt.store, video_key) as files, new_zip(attempt.store, crops_key) as crops:
        listing = cut(recording_in(files), files, detect, crops.writestr, checkpoints.after_frame)
        save_manifest(listing.rows, crops.writestr)
    return listing


class _Checkpoints:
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
