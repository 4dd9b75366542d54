"""Reading, cancelling and retrying jobs."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.db.base import next_number
from reidloop_services.domains.service import require_idle
from reidloop_services.errors import ConflictError, NotFoundError
from reidloop_services.jobs import transitions
from reidloop_services.jobs.scheduling import dispatch
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import ACTIVE, DONE, Artifact, Job, JobState
from reidloop_services.models.service import find_version
from reidloop_services.paging import Page, Paging
from reidloop_services.updates.retry import prepare_retry


def _find(session: Session, job_id: str) -> Job:
    if job_id.isalnum() and (job := session.get(Job, job_id)):
        return job
    raise NotFoundError("job_not_found", f"There is no job {job_id!r}. GET /v1/jobs lists them.")


def get_job(context: Context, job_id: str) -> JobView:
    with context.db.read() as session:
        return JobView.of(_find(session, job_id))


def list_jobs(
    context: Context, paging: Paging, state: JobState | None, galleries: Collection[str] | None = None
) -> Page[JobView]:
    """With `galleries`, only the jobs of those."""
    query = select(Job).where(Job.state == state) if state else select(Job)
    if galleries is not None:
        query = query.where(Job.of_galleries(galleries))
    with context.db.read() as session:
        jobs, cursor = paging.fetch(session, query, Job.number, newest_first=True)
        return Page(items=[JobView.of(job) for job in jobs], next=cursor)


def cancel_job(context: Context, job_id: str) -> JobView:
    with context.db.write() as session:
        job = _find(session, job_id)
        if job.state in ("succeeded", "failed"):
            raise ConflictError("job_finished", f"The job has {job.state}, so there is nothing to cancel.")
        if job.state in ACTIVE:
            if _only_deletion_is_left(job):
                raise ConflictError(
                    "job_committed", "The job has taken effect and is now deleting data. Let it finish."
                )
            transitions.cancel(job)
        view = JobView.of(job)
    dispatch(context)
    return view


def retry_job(context: Context, job_id: str) -> JobView:
    """Go on from the stage that stopped, at the back of the queue."""
    with context.db.write() as session:
        job = _find(session, job_id)
        if job.state not in ("failed", "cancelled"):
            raise ConflictError(
                "job_not_retryable", f"The job is {job.state}. Only a failed or cancelled one can be retried."
            )
        if job.upload_id:
            require_idle(session, job.upload_id)
        if job.error and job.error["code"] == "person_not_found":
            raise ConflictError("job_not_retryable", "The erasure found nothing. Request a new one.")
        if not _only_deletion_is_left(job):
            if job.kind == "update":
                prepare_retry(session, job)
            elif job.kind == "promotion":
                find_version(session, job.request["version"]).require_weights()
            elif job.kind == "import" and not session.get(Artifact, (job.id, "archive")):
                raise ConflictError(
                    "upload_purged", "The import's archive has been deleted. Upload it again."
                )
        restart(session, job)
        view = JobView.of(job)
    dispatch(context)
    return view


def restart(session: Session, job: Job) -> None:
    for stage in job.stages:
        if stage.state not in DONE:
            transitions.requeue(stage)
            stage.crashes, stage.started_at = 0, None
    job.turn = next_number(session, Job.turn)
    job.state, job.error, job.finished_at = "queued", None, None


def _only_deletion_is_left(job: Job) -> bool:
    return all(stage.state in DONE or stage.name in ("purge", "erase") for stage in job.stages)
