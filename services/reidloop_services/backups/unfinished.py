"""What becomes of the jobs that a backup caught unfinished."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.domains.tables import Upload
from reidloop_services.erased.people import credit
from reidloop_services.erased.tables import Erasure
from reidloop_services.idempotency.tables import KeyedRequest
from reidloop_services.imports.job import ENROL, IMPORT
from reidloop_services.job_control import kind_of
from reidloop_services.jobs import transitions
from reidloop_services.jobs.tables import ACTIVE, Job
from reidloop_services.jobs.transitions import restart
from reidloop_services.updates.purge import purge_upload
from reidloop_services.updates.rewinding import has_version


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
            kind, stage = kind_of(job), job.current_stage
            if kind.lost_upload and not (kind.only_deletion_is_left(job) or has_version(session, job)):
                transitions.fail(stage, "upload_purged", kind.lost_upload)
                _free_idempotency_key(session, job)
                failed.append(job.id)
            else:
                transitions.requeue(stage)
        for upload in session.scalars(select(Upload).where(Upload.purged_at.is_(None))).all():
            purge_upload(session, upload)
    return failed


def _free_idempotency_key(session: Session, job: Job) -> None:
    """The upload that is asked for must not pass for a repeat, unless it would enrol something twice."""
    if not (IMPORT.includes(job) and ENROL.output_of(job).enrolled):
        unspent = KeyedRequest.body_digest.is_not(None)
        session.execute(delete(KeyedRequest).where(KeyedRequest.job_id == job.id, unspent))
