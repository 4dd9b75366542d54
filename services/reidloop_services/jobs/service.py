"""Reading jobs as the API shows them, with how far each has come and how long it has left."""

from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import groupby
from statistics import fmean

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import Json, now
from reidloop_services.core.errors import NotFoundError
from reidloop_services.core.paging import Page, Paging
from reidloop_services.jobs.tables import ACTIVE, DONE, UNLISTED, Job, JobState, Stage, StageState

URGENCY = ("failed", "running", "cancelled", "queued", "succeeded", "skipped")
FORECAST_WEIGHT = 0.05  # A job's pace starts as if this share of it had taken just as long as expected.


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


class StageTotal(BaseModel):
    """The stages of one name taken together, such as the cuts of all videos."""

    name: str
    state: StageState = Field(description="That of the part that most needs a look")
    progress: float
    eta_seconds: float | None
    parts: int
    parts_done: int
    started_at: datetime | None
    finished_at: datetime | None

    @classmethod
    def of(cls, parts: Sequence[Stage]) -> "StageTotal":
        ends = [one.finished_at for one in parts if one.finished_at]
        return cls(
            name=parts[0].name,
            state=min((one.state for one in parts), key=URGENCY.index),
            progress=fmean(1 if one.state in DONE else one.progress for one in parts),
            eta_seconds=_left_at_own_pace(parts),
            parts=len(parts),
            parts_done=sum(one.state in DONE for one in parts),
            started_at=min((one.started_at for one in parts if one.started_at), default=None),
            finished_at=max(ends) if len(ends) == len(parts) else None,
        )


def _by_name(job: Job) -> list[list[Stage]]:
    return [[*parts] for _, parts in groupby(job.stages, lambda stage: stage.name)]


def _seconds_spent(stage: Stage) -> float | None:
    """Unknown after a second attempt, since the stage then also waited."""
    if stage.attempt != 1 or not stage.started_at or stage.state not in ("running", "succeeded"):
        return None
    return max(0, ((stage.finished_at or now()) - stage.started_at).total_seconds())


def _whole_seconds(stage: Stage) -> float | None:
    """Returns what a stage took, or what it takes at the pace of its running attempt."""
    if stage.state == "succeeded":
        return _seconds_spent(stage)
    if stage.eta_seconds is None or stage.progress >= 1:
        return None
    spent = _seconds_spent(stage)
    return stage.eta_seconds / (1 - stage.progress) if spent is None else spent + stage.eta_seconds


def _left_at_own_pace(parts: Sequence[Stage]) -> float | None:
    """A part that has no pace yet takes as long as the others, on as many workers as are at work now."""
    if len(parts) == 1:
        return parts[0].eta_seconds
    known, workers = [*filter(None, map(_whole_seconds, parts))], sum(one.state == "running" for one in parts)
    if not (known and workers):
        return None
    usual, due = fmean(known), (one for one in parts if one.state not in DONE)
    left = [usual * (1 - one.progress) if one.eta_seconds is None else one.eta_seconds for one in due]
    return round(max(*left, sum(left) / workers), 1)


def seconds_left(job: Job) -> float | None:
    """Adds up the stages' forecasts, corrected by how the job has kept to them so far."""
    is_foreseen = all(one.expected_seconds is not None or one.state in DONE for one in job.stages)
    if not (is_foreseen and job.state in ACTIVE):
        return None
    first, *later = job.stages
    if first.state not in DONE and any(one.position and one.queue != "control" for one in later):
        return None  # It has yet to find out how much work follows.
    took = expected = FORECAST_WEIGHT * sum(one.expected_seconds or 0 for one in job.stages)
    for stage in job.stages:
        if stage.expected_seconds and (seconds := _whole_seconds(stage)):
            took, expected = took + seconds, expected + stage.expected_seconds
    pace = took / expected if expected else 1
    left: list[float] = []
    for parts in _by_name(job):
        total, whole = StageTotal.of(parts), pace * (parts[0].expected_seconds or 0)
        if total.state in DONE:
            continue
        if not (left or whole) and total.eta_seconds is None:  # Nothing is known of the stage at hand.
            return None
        # A stage can report little left long before its end, so its forecast counts for as long as it lasts.
        spent = _seconds_spent(parts[0]) if total.state == "running" else None
        foreseen = whole * (1 - total.progress) if spent is None else whole - spent
        left.append(max(total.eta_seconds or 0, foreseen))
    return round(sum(left), 1)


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
    # These two have defaults, since the lists of erasures that earlier releases exported lack them.
    stage_totals: list[StageTotal] = []
    eta_seconds: float | None = Field(
        None,
        description="The time that all its stages need yet. Null while unknown, and after its end",
    )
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
            stage_totals=[*map(StageTotal.of, _by_name(job))],
            eta_seconds=seconds_left(job),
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
