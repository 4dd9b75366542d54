"""Reading jobs."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.errors import NotFoundError
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import UNLISTED, Job, JobState
from reidloop_services.paging import Page, Paging


def find_job(session: Session, job_id: str) -> Job:
    if job_id.isalnum() and (job := session.get(Job, job_id)):
        return job
    raise NotFoundError(
        "job_not_found", f"There is no job {job_id!r}. Check its id against the list of jobs."
    )


def get_job(context: Context, job_id: str) -> JobView:
    with context.db.read() as session:
        return JobView.of(find_job(session, job_id))


def list_jobs(
    context: Context, paging: Paging, state: JobState | None, galleries: Collection[str] | None = None
) -> Page[JobView]:
    """With `galleries`, only the jobs of those."""
    query = select(Job).where(Job.number != UNLISTED)
    if state:
        query = query.where(Job.state == state)
    if galleries is not None:
        query = query.where(Job.of_galleries(galleries))
    with context.db.read() as session:
        jobs, cursors = paging.fetch(session, query, Job.number, newest_first=True)
        return Page(items=[JobView.of(job) for job in jobs], **cursors)
