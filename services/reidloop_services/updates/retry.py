"""What an update must redo when it is retried."""

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from reidloop_services.domains.tables import Upload
from reidloop_services.errors import ConflictError
from reidloop_services.jobs.tables import ACTIVE, Job, Stage
from reidloop_services.models.service import live_number
from reidloop_services.updates.companions import borrowed_by, companions_of, require_idle_uploads
from reidloop_services.updates.job import PARENT, PUBLISH, UPDATE
from reidloop_services.updates.plan import Plan
from reidloop_services.updates.rewinding import has_version, rewind


def prepare_retry(session: Session, job: Job) -> None:
    require_idle_uploads(session, job.upload_id, borrowed_by(session, job))
    if UPDATE.only_deletion_is_left(job):
        return
    upload = session.get(Upload, job.upload_id) if job.upload_id else None
    if upload is None or upload.purged_at:
        raise ConflictError("upload_purged", "The job's upload has been deleted. Upload the site again.")
    if has_version(session, job):
        return
    companions_of(session, job)
    if job.plan is None:
        return
    another_may_publish = exists().where(Stage.name == PUBLISH.name, Stage.state.in_(ACTIVE))
    if Plan.of(job).parent != live_number(session) or session.scalar(select(another_may_publish)):
        # Work that started from a version that is no longer live could only be held at the gate.
        rewind(session, job, UPDATE.outdated_by(PARENT))
