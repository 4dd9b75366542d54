"""Taking erased people out of an upload's archive, and out of its videos that are not yet cut."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, exists, func, select
from sqlalchemy.orm import Session

from reidloop_engine.data.archives import Files
from reidloop_engine.data.images import MAX_BYTES
from reidloop_engine.data.layouts import list_images
from reidloop_engine.data.listing import Listing, Rejected
from reidloop_engine.errors import DataError
from reidloop_engine.video.recordings import find_footage
from reidloop_services.core.context import Context
from reidloop_services.core.objects import discard
from reidloop_services.core.personal_data import Picture
from reidloop_services.core.storage import keys
from reidloop_services.core.storage.store import MissingObjectError
from reidloop_services.erased.archives import Archive, Rewritten, strip
from reidloop_services.erased.people import UNCUT_VIDEOS, a_few_of_each, credit, erased_people, track_name
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Job, Stage
from reidloop_services.sites.tables import Domain, Upload
from reidloop_services.updates.job import CUT, INGEST, UPDATE, Cut, UpdateRequest
from reidloop_services.uploads.videos import Findings, Video, open_archive, split_footage, videos_of

ERASED = "deleted by an erasure, since nobody could tell whom it shows"


# What an update does about videos that are not yet cut.


def wait_for_cuts(attempt: Attempt) -> bool:
    """If the upload has videos that are not cut, ingest goes back to waiting, behind a stage for each."""
    with attempt.write() as (session, stage):
        uncut = [video for video in videos_of(session, str(stage.job.upload_id)) if video.key]
        if uncut:
            CUT.insert_before(stage, [Cut(number=video.number, video=video.path) for video in uncut])
            added = [one for one in stage.job.stages if one.name == CUT.name]
            for one, video in zip(added, uncut, strict=True):
                one.queue = INGEST.queue if video.has_boxes else CUT.queue
        return bool(uncut)


def discard_erased_videos(attempt: Attempt, upload_id: str) -> None:
    """Those that were still inside their archive when an erasure asked for them."""
    with attempt.write() as (session, _):
        videos = [video for video in videos_of(session, upload_id) if video.key or video.crops_key]
        if not videos:
            return
        arrived = session.scalars(select(func.min(Job.number)).filter_by(upload_id=upload_id)).one()
        erased = erased_people(session, session.get_one(Upload, upload_id).domain_id, arrived)
        if erasure_id := erased.erasure_of(track=UNCUT_VIDEOS):
            for video in videos:
                discard_video(session, video, ERASED)
            credit(session, "videos", {erasure_id: len(videos)})


def forget_video_names(session: Session) -> None:
    """In the jobs of deleted sites."""
    for stage in session.scalars(
        select(Stage).join(Job).where(UPDATE.jobs, Job.domain_id.is_(None), Stage.name == CUT.name)
    ).all():
        CUT.record(stage, CUT.output_of(stage).model_copy(update={"video": ""}))


def discard_video(session: Session, video: Video, reason: str) -> None:
    """With its crops. The upload's report names it, and the update goes on without it."""
    discard(session, video.key, video.crops_key)
    video.key = video.crops_key = None
    video.findings = Findings(rejected=[Rejected(video.path, reason)]).model_dump()
    cutting = select(Stage).join(Job).where(Job.upload_id == video.upload_id, Stage.name == CUT.name)
    for stage in session.scalars(cutting.where(Stage.state == "running")).all():
        if CUT.output_of(stage).number == video.number:
            scheduler.requeue(stage)  # which kills the worker's process, and with it its copy


def strip_upload(attempt: Attempt, upload_id: str) -> None:
    """Raises DataError if the archive cannot be read."""

    def find(session: Session) -> Archive | None:
        upload = session.get(Upload, upload_id)
        if upload is None or upload.archive_key is None:
            return None
        folder, erased = keys.upload(upload.domain_id, upload.id), erased_people(session, upload.domain_id)
        listing = partial(_list_upload, reading=_reading(session, upload))
        return Archive(upload.archive_key, folder, erased, listing, upload_id=upload.id)

    def adopt(session: Session, rewritten: Rewritten) -> None:
        upload = session.get_one(Upload, upload_id)
        upload.archive_key = rewritten.key
        upload.erased_images += rewritten.removed.total()

    _take_videos_out(attempt, upload_id)
    discard_erased_videos(attempt, upload_id)
    strip(attempt, find, adopt)


def pictures_in_upload(context: Context, upload_id: str, unseen: Counter[str]) -> Iterator[Picture]:
    """From the archive: the training images lack some of it, and go with an erasure."""
    with context.db.read() as session:
        upload = session.get(Upload, upload_id)
        if upload is None or upload.archive_key is None:
            return
        reading = _reading(session, upload)
    try:
        with open_archive(context.store, upload.archive_key) as files:
            footage = None
            with suppress(DataError):
                footage = find_footage(files, **reading)
            unseen["uncut_videos"] += len(footage.recordings) if footage else 0
            rows = (footage.listing if footage else _list_upload(files, reading)).rows
            images = (Picture(row.person_id, track_name(upload_id, row.track), row.camera) for row in rows)
            yield from a_few_of_each(images, lambda index: files[rows[index].path].read(MAX_BYTES))
    except (DataError, MissingObjectError):  # or it has just been replaced
        unseen["unread_archives"] += 1


def _take_videos_out(attempt: Attempt, upload_id: str) -> None:
    """Before ingest has done so, since an archive is rewritten with its crops alone."""
    with attempt.db.read() as session:
        upload = session.get(Upload, upload_id)
        if not (upload and upload.archive_key and erased_people(session, upload.domain_id).erasure_ids):
            return
        if upload.footage_layout or (upload.report and not upload.failed_ingest):
            return
        reading = _reading(session, upload)
    # Another stage may have replaced the archive, or the layout may be wrong; `strip` copes with both.
    with suppress(MissingObjectError, DataError), open_archive(attempt.store, upload.archive_key) as files:
        if footage := find_footage(files, **reading):
            split_footage(attempt, upload, files, footage)


def retained_uploads(session: Session, *conditions: ColumnElement[bool]) -> Sequence[Upload]:
    return session.scalars(select(Upload).where(Upload.archive_key.is_not(None), *conditions)).all()


def came_before(job_number: int) -> ColumnElement[bool]:
    """Of an upload. Job numbers follow the order of commits, which hosts' clocks need not."""
    return exists().where(Job.upload_id == Upload.id, Job.number < job_number)


def is_accounted_for(domain: Domain, upload: Upload) -> bool:
    """Whether the site's rows list everyone in its archive."""
    if not upload.report or upload.report["errors"] or upload.report["rejected"]:
        return False
    tested = (one.people for one in domain.evaluation_sets if one.upload_id == upload.id)
    return bool(upload.report["people"] == len(set(upload.train_people).union(*tested)))


def reading_of(upload: Upload, request: UpdateRequest) -> dict[str, Any]:
    """An archive that was rewritten has a manifest, which says all."""
    if upload.erased_images or upload.footage_layout:
        return request.keywords() | {"layout": "manifest", "pattern": None}
    return request.keywords()


def _reading(session: Session, upload: Upload) -> dict[str, Any]:
    """The latest choice that has not proved wrong."""
    own = select(Job).where(Job.upload_id == upload.id, UPDATE.jobs).order_by(Job.number)
    jobs = session.scalars(own).all()
    latest = ([job for job in jobs if job.stage(INGEST.name).state != "failed"] or jobs)[-1]
    return reading_of(upload, UPDATE.request_of(latest))


def _list_upload(files: Files, reading: dict[str, Any]) -> Listing:
    """A wrong choice of layout must neither hide a person nor cost a sound archive."""
    with suppress(DataError):
        if (listing := list_images(files, **reading)).rows:
            return listing
    return list_images(files)
