"""What an update must redo when it is retried."""

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from reidloop_services.domains.tables import Memory, Upload
from reidloop_services.errors import ConflictError
from reidloop_services.jobs import transitions
from reidloop_services.jobs.artifacts import discard_artifacts
from reidloop_services.jobs.tables import ACTIVE, Artifact, Job, Stage
from reidloop_services.models.service import live_number
from reidloop_services.models.tables import Version
from reidloop_services.privacy.purge import discard_unpublished_memories
from reidloop_services.updates.plan import Plan


def prepare_retry(session: Session, job: Job) -> None:
    upload = session.get(Upload, job.upload_id) if job.upload_id else None
    if upload is None or upload.purged_at:
        raise ConflictError("upload_purged", "The job's upload has been deleted. Upload the site again.")
    if job.plan is None or session.scalar(select(exists().where(Version.job_id == job.id))):
        return
    another_may_publish = exists().where(Stage.name == "publish", Stage.state.in_(ACTIVE))
    if Plan.of(job).parent != live_number(session) or session.scalar(select(another_may_publish)):
        _forget_training(session, job)


def _forget_training(session: Session, job: Job) -> None:
    """Work that started from a version that is no longer live could only be held at the gate."""
    job.plan = None
    discard_artifacts(session, Artifact.job_id == job.id, Artifact.stage == "train")
    discard_unpublished_memories(session, Memory.job_id == job.id)
    for stage in map(job.stage, ("train", "evaluate", "condense")):
        transitions.requeue(stage)
        stage.progress, stage.details = 0.0, {}
