"""What becomes of the jobs that a backup caught unfinished."""

from sqlalchemy import select

from reidloop_services.context import Context
from reidloop_services.domains.tables import Upload
from reidloop_services.jobs import transitions
from reidloop_services.jobs.tables import ACTIVE, DONE, Job
from reidloop_services.privacy.purge import purge_upload
from reidloop_services.updates.rewinding import has_version

REMEDIES = {
    "update": "Backups leave out raw footage. Upload it again: `reidloop update NAME PATH`.",
    "import": "Backups leave out the archives of imports. Import again what it had not yet enrolled.",
}


def settle_jobs(context: Context) -> list[str]:
    """Those that need their upload fail, and are given. The others go on when a worker starts."""
    failed = []
    with context.db.write() as session:
        for job in session.scalars(select(Job).where(Job.state.in_(ACTIVE)).order_by(Job.number)).all():
            stage = next(stage for stage in job.stages if stage.state not in DONE)
            if job.kind in REMEDIES and stage.name != "purge" and not has_version(session, job):
                transitions.fail(stage, "upload_purged", REMEDIES[job.kind])
                failed.append(job.id)
            else:
                transitions.requeue(stage)
        for upload in session.scalars(select(Upload).where(Upload.purged_at.is_(None))).all():
            purge_upload(session, upload)
    return failed
