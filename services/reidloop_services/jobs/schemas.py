from datetime import datetime

from pydantic import BaseModel, ConfigDict

from reidloop_services.db.base import Json
from reidloop_services.jobs.tables import Job, JobState, Stage, StageState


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
