"""Reading jobs, as the API shows them."""

from collections.abc import Collection
from datetime import datetime

from pydantic import BaseModel, ConfigDict
from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import Json
from reidloop_services.core.errors import NotFoundError
from reidloop_services.core.paging import Page, Paging
from reidloop_services.jobs.tables import UNLISTED, Job, JobState, Stage, StageState


class StageView(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    name: str
    state: StageState
    attempt: int
    progress: float
    eta_seconds: float | None
    started_at: datetime | None
    finished_at: datetime | None
    details: Json

    @classmethod
    def of(cls, stage: Stage) -> "StageView":
        return cls.model_validate(stage).model_copy(update={"details": stage.details | (stage.output or {})})


class JobError(BaseModel):
    code: str
    detail: str
    stage: str


class JobView(BaseModel):
    id: str
    kind: str
    domain: str | None
    gallery: str | None
    state: JobState
    stages: list[StageView]
    error: JobError | None
    result: Json | None
    created_at: datetime
    finished_at: datetime | None

    @classmethod
    def of(cls, job: Job) -> "JobView":
        return cls(
            id=job.id,
            kind=job.kind,
            domain=job.request.get("domain"),
            gallery=job.request.get("gallery"),
            state=job.state,
            stages=[StageView.of(stage) for stage in job.stages],
            error=JobError(**job.error) if job.error else None,
            result=job.result,
            created_at=job.created_at,
            finished_at=job.finished_at,
        )


class AcceptedJob(BaseModel):
    job: JobView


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
