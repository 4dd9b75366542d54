"""What becomes of the jobs that a backup caught unfinished."""

from sqlalchemy import select

from reidloop_services.context import Context
from reidloop_services.erased.people import credit
from reidloop_services.erased.tables import Erasure
from reidloop_services.job_control import kind_of
from reidloop_services.jobs import transitions
from reidloop_services.jobs.tables import ACTIVE, Job
from reidloop_services.jobs.transitions import restart
from reidloop_services.privacy.features import FEATURES
from reidloop_services.updates.rewinding import has_version


def settle_jobs(context: Context) -> list[str]:
    """Those that need their upload fail, and are given. The others go on when a worker starts."""
    failed = []
    with context.db.write() as session:
        for erasure in session.scalars(select(Erasure).join(Job).where(Job.state != "succeeded")).all():
            restart(session, erasure.job)  # its person may still be in the objects that were backed up
            if erasure.person_digest and not (erasure.is_found or any(erasure.removed.values())):
                # With nothing to its name it would leave the list, and the next upload would bring them back.
                credit(session, "archives_left_out_of_backup", {erasure.id: 1})
        for job in session.scalars(select(Job).where(Job.state.in_(ACTIVE)).order_by(Job.number)).all():
            kind, stage = kind_of(job), job.current_stage
            if kind.lost_upload and not (kind.only_deletion_is_left(job) or has_version(session, job)):
                transitions.fail(stage, "upload_purged", kind.lost_upload)
                failed.append(job.id)
            else:
                transitions.requeue(stage)
        for feature in FEATURES:
            feature.restored(session, failed)
    return failed
