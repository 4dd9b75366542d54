"""The unpack stage. It takes the videos out of an archive, so that each can be cut and deleted alone."""

import shutil

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from reidloop_engine.data.archives import ARCHIVE_FAULTS, Files
from reidloop_engine.data.listing import Rejected
from reidloop_engine.data.manifest import write_manifest
from reidloop_engine.errors import DataError
from reidloop_engine.video.cutting import MANIFEST, copy_crops
from reidloop_engine.video.recordings import Footage, Recording
from reidloop_services.core.db.base import new_id
from reidloop_services.core.errors import ConflictError
from reidloop_services.core.objects import discard, empty_trash
from reidloop_services.core.storage.store import Store
from reidloop_services.erased.people import UNCUT_VIDEOS, credit, erased_people
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Job, Stage
from reidloop_services.sites.tables import Upload
from reidloop_services.uploads.archives import (
    DESCRIPTION,
    FINDINGS,
    Archive,
    Description,
    Findings,
    Video,
    archive_of,
    new_zip,
    open_archive,
    videos_of,
)
from reidloop_services.uploads.cut import CUT, Cut

ERASED = "deleted by an erasure, since nobody could tell whom it shows"


def unpack(attempt: Attempt, refusal_of_video: str | None = None) -> None:
    """Gives the job a cut stage for each video. Raises DataError if the archive cannot be read."""
    while not (archive := own_archive(attempt)).upload.sent_layout:
        with open_archive(attempt.store, archive.key) as files:
            if (footage := archive.footage(files)) is None:
                break
            if refusal_of_video:
                raise DataError(refusal_of_video)
            take_videos_out(attempt, archive, files, footage)
    with attempt.write() as (session, _):
        discard_erased_videos(session, archive.upload)
    empty_trash(attempt.context)
    with attempt.finish() as (session, stage):
        uncut = [video for video in videos_of(session, archive.upload.id) if video.key]
        if uncut and refusal_of_video:  # an earlier job took them out
            raise DataError(refusal_of_video)
        parts = [Cut(number=video.number, video=video.path) for video in uncut]
        CUT.add_parts(stage.job, stage.position + 1, parts)
        added = [one for one in stage.job.stages if one.name == CUT.name]
        for one, video in zip(added, uncut, strict=True):
            one.queue = "cpu" if video.has_boxes else CUT.queue  # with a MOT file it needs no detector


def own_archive(attempt: Attempt) -> Archive:
    with attempt.db.read() as session:
        if archive := archive_of(session, attempt.job.upload_id, attempt.job):
            return archive
    raise ConflictError("upload_purged", "The job's upload has been deleted. Upload it again.")


def take_videos_out(attempt: Attempt, archive: Archive, files: Files, footage: Footage) -> None:
    """What stays as the archive is a manifest, with any ready crops. The loser of a race changes nothing."""
    upload, ready = archive.upload, footage.listing
    folder, videos = attempt.key(upload.folder, f"{new_id()}/"), []
    for number, recording in enumerate(footage.recordings, 1):
        attempt.progress((number - 1) / len(footage.recordings))
        video = Video(upload_id=upload.id, number=number, path=recording.path, has_boxes=bool(recording.mot))
        try:
            _store_recording(attempt.store, f"{folder}video-{number}", recording, files)
            video.key = f"{folder}video-{number}"
        except ARCHIVE_FAULTS as fault:
            damaged = Rejected(recording.path, f"damaged inside the archive ({fault})")
            video.findings = Findings(rejected=[damaged]).model_dump()
        videos.append(video)
    with new_zip(attempt.store, f"{folder}archive") as rest:
        copy_crops(ready.rows, files, rest.writestr)
        rest.writestr(MANIFEST, write_manifest(ready.rows, ready.captured_at))
        rest.writestr(FINDINGS, Findings.of(ready).model_dump_json())
    with attempt.write() as (session, _):
        current = session.get(Upload, upload.id)
        if current and current.archive_key == archive.key:
            discard(session, archive.key)
            current.archive_key, current.sent_layout = f"{folder}archive", ready.layout
            session.add_all(videos)
        else:
            discard(session, folder)


def _store_recording(store: Store, key: str, recording: Recording, files: Files) -> None:
    with new_zip(store, key) as archive:
        archive.writestr(DESCRIPTION, Description(recording=recording).model_dump_json())
        for path in recording.paths:
            with files[path].open() as source, archive.open(path, "w", force_zip64=True) as target:
                shutil.copyfileobj(source, target)


# An erasure may ask for the videos that are not yet cut.


def discard_erased_videos(session: Session, upload: Upload) -> None:
    """Deletes those that were still inside their archive when an erasure asked for them."""
    if videos := [video for video in videos_of(session, upload.id) if video.key or video.crops_key]:
        arrived = session.scalars(select(func.min(Job.number)).filter_by(upload_id=upload.id)).one()
        if erasure_id := erased_people(session, upload.owner_id, arrived).erasure_of(track=UNCUT_VIDEOS):
            for video in videos:
                discard_video(session, video, ERASED)
            credit(session, "videos", {erasure_id: len(videos)})


def discard_video(session: Session, video: Video, reason: str) -> None:
    """Deletes it with its crops. The upload's report names it, and the job goes on without it."""
    discard(session, video.key, video.crops_key)
    video.key = video.crops_key = None
    video.findings = Findings(rejected=[Rejected(video.path, reason)]).model_dump()
    cutting = select(Stage).join(Job).where(Job.upload_id == video.upload_id, Stage.name == CUT.name)
    for stage in session.scalars(cutting.where(Stage.state == "running")).all():
        if CUT.output_of(stage).number == video.number:
            scheduler.requeue(stage)  # which kills the worker's process, and with it its copy
