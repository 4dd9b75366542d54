"""Every kind of job, and what can be done to a job of any kind."""

import pkgutil
from typing import Any

from reidloop_services.core.context import Context
from reidloop_services.core.errors import ConflictError
from reidloop_services.galleries.index.building import INDEXING
from reidloop_services.imports.job import IMPORT
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.kinds import JobKind
from reidloop_services.jobs.scheduler import dispatch
from reidloop_services.jobs.service import JobView, find_job
from reidloop_services.jobs.tables import ACTIVE, Job
from reidloop_services.models.scores import SCORING
from reidloop_services.privacy.job import ERASURE
from reidloop_services.updates.job import UPDATE
from reidloop_services.updates.model_import import BRINGING
from reidloop_services.updates.promotion import PROMOTION

KINDS: tuple[JobKind[Any, Any], ...] = (UPDATE, PROMOTION, IMPORT, ERASURE, INDEXING, BRINGING, SCORING)


def kind_of(job: Job) -> JobKind[Any, Any]:
    return next(kind for kind in KINDS if kind.includes(job))


def cancel_job(context: Context, job_id: str) -> JobView:
    with context.db.write() as session:
        job = find_job(session, job_id)
        if job.state in ("succeeded", "failed"):
            raise ConflictError("job_finished", f"The job has {job.state}, so there is nothing to cancel.")
        if job.state in ACTIVE:
            if kind_of(job).only_deletion_is_left(job):
                raise ConflictError(
                    "job_committed", "The job has taken effect and is now deleting data. Let it finish."
                )
            scheduler.cancel(job)
        view = JobView.of(job)
    dispatch(context)
    return view


def retry_job(context: Context, job_id: str) -> JobView:
    """Go on from the stage that stopped, at the back of the queue."""
    with context.db.write() as session:
        job = find_job(session, job_id)
        if job.state not in ("failed", "cancelled"):
            raise ConflictError(
                "job_not_retryable", f"The job is {job.state}. Only a failed or cancelled one can be retried."
            )
        if prepare := kind_of(job).before_retry:
            pkgutil.resolve_name(prepare)(session, job)
        scheduler.restart(session, job)
        view = JobView.of(job)
    dispatch(context)
    return view
