"""The purge stage, which deletes an upload's raw data."""

from sqlalchemy import ColumnElement, delete, exists, select
from sqlalchemy.orm import Session

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import now
from reidloop_services.core.objects import discard
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage import keys
from reidloop_services.jobs.attempt import Attempt, discard_artifacts, run_deletion
from reidloop_services.jobs.tables import ACTIVE, Artifact, Job
from reidloop_services.models.tables import Version
from reidloop_services.sites.evaluation_sets import discard_evaluation_set
from reidloop_services.sites.tables import (
    EvaluationSet,
    LinkAnswer,
    Memory,
    MemoryItem,
    StoredDiagnosis,
    Upload,
)
from reidloop_services.updates.job import CONDENSE, TRAIN
from reidloop_services.updates.joint import borrowed_by
from reidloop_services.uploads.videos import Video


def run_purge(attempt: Attempt) -> None:
    with attempt.write() as (session, stage):
        used = Upload.id.in_([stage.job.upload_id, *borrowed_by(session, stage.job)])
        for upload in session.scalars(select(Upload).where(used)).all():
            purge_upload(session, upload)
    run_deletion(attempt)


def is_overdue(settings: Settings) -> ColumnElement[bool]:
    """Of an upload. One that a job still works on waits for that job to end."""
    in_use = exists().where(Job.on_upload(Upload.id), Job.state.in_(ACTIVE))
    is_due = Upload.retained_until < now()
    if not settings.keep_photographs:
        # A deferred upload waits for an update that learns it, also after one that failed.
        succeeded, defers = Job.state == "succeeded", Job.request["defer"].as_boolean().is_(True)
        is_done_with = (succeeded & ~defers) | (~succeeded & (Job.upload_id == Upload.id))
        is_due |= exists().where(Job.on_upload(Upload.id), is_done_with)
    return Upload.purged_at.is_(None) & is_due & ~in_use


def expire_uploads(context: Context) -> None:
    with context.db.write() as session:
        for upload in session.scalars(select(Upload).where(is_overdue(context.settings))).all():
            purge_upload(session, upload)


def purge_upload(session: Session, upload: Upload) -> None:
    """The archive, any videos, the training images, the checkpoints, and whatever else no version needs."""
    jobs = select(Job.id).where(Job.upload_id == upload.id)
    users = select(Job.id).where(Job.on_upload(upload.id))
    discard_unpublished_memories(session, Memory.job_id.in_(users))
    is_learned = Artifact.job_id.in_(users) & Artifact.stage.in_((TRAIN.name, CONDENSE.name))
    discard_artifacts(session, Artifact.job_id.in_(jobs) | is_learned)
    made_no_version = jobs.where(~exists().where(Version.job_id == Job.id))
    session.execute(delete(StoredDiagnosis).where(StoredDiagnosis.job_id.in_(made_no_version)))
    unkept = select(EvaluationSet).where(EvaluationSet.upload_id == upload.id, ~EvaluationSet.keep)
    for evaluation_set in session.scalars(unkept).all():
        discard_evaluation_set(session, evaluation_set)
    session.execute(delete(LinkAnswer).where(LinkAnswer.upload_id == upload.id))
    session.execute(delete(Video).where(Video.upload_id == upload.id))
    discard(session, keys.upload(upload.domain_id, upload.id))
    if upload.report and upload.failed_ingest:  # nothing else is kept of these people
        upload.report = upload.report | {"examples": []}
    upload.archive_key, upload.purged_at = None, upload.purged_at or now()


def discard_unpublished_memories(session: Session, condition: ColumnElement[bool]) -> None:
    """Their style models stay with the job, which owns them until it publishes."""
    unpublished = select(Memory.id).where(condition, ~exists().where(Version.job_id == Memory.job_id))
    ids = session.scalars(unpublished).all()
    discard(session, *session.scalars(select(MemoryItem.key).where(MemoryItem.memory_id.in_(ids))))
    session.execute(delete(Memory).where(Memory.id.in_(ids)))
