"""What an update does about videos that are not yet cut."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.data.listing import Rejected
from reidloop_services.footage.findings import Findings
from reidloop_services.footage.tables import Video
from reidloop_services.footage.videos import videos_of
from reidloop_services.jobs import transitions
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Job, Stage
from reidloop_services.objects.trash import discard
from reidloop_services.updates.job import CUT, INGEST, Cut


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


def discard_video(session: Session, video: Video, reason: str) -> None:
    """With its crops. The upload's report names it, and the update goes on without it."""
    discard(session, video.key, video.crops_key)
    video.key = video.crops_key = None
    video.findings = Findings(rejected=[Rejected(video.path, reason)]).model_dump()
    cutting = select(Stage).join(Job).where(Job.upload_id == video.upload_id, Stage.name == CUT.name)
    for stage in session.scalars(cutting.where(Stage.state == "running")).all():
        if CUT.output_of(stage).number == video.number:
            transitions.requeue(stage)  # which kills the worker's process, and with it its copy
