"""The cut stage: one for each video, which ingest puts before itself when it finds footage."""

import tempfile

from reidloop_engine.data.listing import Listing
from reidloop_engine.video.cutting import Journal, LazyDetector, cut, save_manifest
from reidloop_services.core.objects import discard, empty_trash
from reidloop_services.core.storage import keys
from reidloop_services.jobs.attempt import Attempt, discard_artifacts
from reidloop_services.jobs.tables import Artifact
from reidloop_services.updates.job import CUT
from reidloop_services.uploads.videos import (
    Checkpoints,
    Findings,
    Video,
    new_zip,
    open_archive,
    recording_in,
    videos_of,
)


def run_cut(attempt: Attempt) -> None:
    part = CUT.output_of(attempt.stage)
    with attempt.db.read() as session:
        video = videos_of(session, str(attempt.job.upload_id))[part.number - 1]
    folder, journal = keys.upload(str(attempt.job.domain_id), video.upload_id), f"detections-{video.number}"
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


def _cut(attempt: Attempt, video_key: str, crops_key: str, checkpoints: Checkpoints) -> Listing:
    detect = Journal(checkpoints.file, LazyDetector(attempt.settings.detector_choice))
    with open_archive(attempt.store, video_key) as files, new_zip(attempt.store, crops_key) as crops:
        listing = cut(recording_in(files), files, detect, crops.writestr, checkpoints.after_frame)
        save_manifest(listing.rows, crops.writestr)
    return listing
