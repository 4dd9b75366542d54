"""How stages and jobs change state."""

from sqlalchemy.orm import Session, object_session

from reidloop_services.db.base import next_number, now
from reidloop_services.jobs.tables import ACTIVE, DONE, Job, JobState, Stage, StageState
from reidloop_services.webhooks.events import announce_end


def requeue(stage: Stage) -> None:
    stage.state = "queued"
    stage.sent_at = stage.not_before = stage.lease_until = stage.eta_seconds = stage.finished_at = None


def end_stage(stage: Stage, state: StageState) -> None:
    stage.state, stage.finished_at = state, now()
    stage.lease_until = stage.eta_seconds = None
    if state == "succeeded":
        stage.progress = 1.0
    if all(other.state in DONE for other in stage.job.stages):
        _end_job(stage.job, "succeeded")


def skip(job: Job, *names: str) -> None:
    for name in names:
        end_stage(job.stage(name), "skipped")


def fail(stage: Stage, code: str, detail: str) -> None:
    end_stage(stage, "failed")
    _stop(stage.job)
    _end_job(stage.job, "failed", code)
    stage.job.error = {"code": code, "detail": detail, "stage": stage.name}


def cancel(job: Job) -> None:
    """A running attempt loses its fence here, and its supervisor then kills it."""
    _stop(job)
    _end_job(job, "cancelled")


def _end_job(job: Job, state: JobState, error_code: str | None = None) -> None:
    if job.state in ACTIVE and (session := object_session(job)):
        announce_end(session, job.id, job.kind, state, error_code)
    job.state, job.finished_at = state, now()


def _stop(job: Job) -> None:
    for stage in job.stages:
        if stage.state in ACTIVE:
            end_stage(stage, "cancelled")


def restart(session: Session, job: Job) -> None:
    """From the stage that stopped, at the back of the queue."""
    for stage in job.stages:
        if stage.state not in DONE:
            requeue(stage)
            stage.crashes, stage.started_at = 0, None
    job.turn = next_number(session, Job.turn)
    job.state, job.error, job.finished_at = "queued", None, None
