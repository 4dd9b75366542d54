"""What becomes of the jobs that a backup caught unfinished."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.domains.tables import Upload, UploadRequest
from reidloop_services.galleries.tables import KeyedRequest
from reidloop_services.jobs import transitions
from reidloop_services.jobs.service import restart
from reidloop_services.jobs.tables import ACTIVE, DONE, Job, Stage
from reidloop_services.privacy.ledger import credit
from reidloop_services.privacy.purge import purge_upload
from reidloop_services.privacy.tables import Erasure
from reidloop_services.updates.rewinding import has_version

REMEDIES = {
    "update": "Backups leave out raw footage. Upload it again: `reidloop update NAME PATH`.",
    "import": "Backups leave out the archives of imports. Import again what it had not yet enrolled.",
}


def settle_jobs(context: Context) -> list[str]:
    """Those that need their upload fail, and are given. The others go on when a worker starts."""
    failed = []
    with context.db.write() as session:
        for erasure in session.scalars(select(Erasure).join(Job).where(Job.state != "succeeded")).all():
            restart(session, erasure.job)  # its person may still be in the objects that were backed up
            if erasure.person_digest and not any(erasure.removed.values()):
                # With nothing to its name it would leave the list, and the next upload would bring them back.
                credit(session, "archives_left_out_of_backup", {erasure.id: 1})
        for job in session.scalars(select(Job).where(Job.state.in_(ACTIVE)).order_by(Job.number)).all():
            stage = next(stage for stage in job.stages if stage.state not in DONE)
            if job.kind in REMEDIES and stage.name != "purge" and not has_version(session, job):
                transitions.fail(stage, "upload_purged", REMEDIES[job.kind])
                _free_idempotency_key(session, stage)
                failed.append(job.id)
            else:
                transitions.requeue(stage)
        for upload in session.scalars(select(Upload).where(Upload.purged_at.is_(None))).all():
            purge_upload(session, upload)
    return failed


def _free_idempotency_key(session: Session, stage: Stage) -> None:
    """The upload that is asked for must not pass for a repeat, unless it would enrol something twice."""
    session.execute(delete(UploadRequest).where(UploadRequest.job_id == stage.job_id))
    if not stage.details.get("enrolled"):
        unspent = KeyedRequest.body_digest.is_not(None)
        session.execute(delete(KeyedRequest).where(KeyedRequest.job_id == stage.job_id, unspent))
