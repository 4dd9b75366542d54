"""What an update does about videos that are not yet cut."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from reidloop_engine.data.listing import Rejected
from reidloop_services.domains.tables import Upload
from reidloop_services.erased.people import UNCUT_VIDEOS, credit, erased_people
from reidloop_services.footage.findings import Findings
from reidloop_services.footage.tables import Video
from reidloop_services.footage.videos import videos_of
from reidloop_services.jobs import transitions
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Job, Stage
from reidloop_services.objects.trash import discard
from reidloop_services.updates.job import CUT, INGEST, UPDATE, Cut

ERASED = "deleted by an erasure, since nobody could tell whom it shows"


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
            transitions.requeue(stage)  # which kills the worker's process, and with it its copy
