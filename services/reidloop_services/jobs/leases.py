"""Claiming a stage, keeping it, and taking it back from a worker that is gone."""

from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.jobs import transitions
from reidloop_services.jobs.scheduling import is_ready
from reidloop_services.jobs.tables import DONE, Job, Stage

OUTAGE_SWEEPS = 3  # between tries


class Lease(NamedTuple):
    stage_id: int
    attempt: int
    job_id: str
    stage: str


def claim(context: Context, stage_id: int) -> Lease | None:
    """None if the stage is not ready, or another worker has it."""
    with context.db.write() as session:
        moment = context.db.clock(session)
        claimed = session.execute(
            update(Stage)
            .where(Stage.id == stage_id, is_ready(moment))
            .values(
                state="running",
                attempt=Stage.attempt + 1,
                lease_until=moment + timedelta(seconds=context.settings.lease_seconds),
                started_at=func.coalesce(Stage.started_at, moment),
            )
            .returning(Stage.attempt, Stage.job_id, Stage.name),
            execution_options={"synchronize_session": False},
        ).one_or_none()
        if claimed is None:
            return None
        session.execute(update(Job).where(Job.id == claimed.job_id).values(state="running"))
        return Lease(stage_id, *claimed)


def held_stage(session: Session, lease: Lease) -> Stage | None:
    """The fence: the stage, for as long as this attempt is the one that runs it."""
    return session.scalar(
        select(Stage).where(
            Stage.id == lease.stage_id,
            Stage.job_id == lease.job_id,
            Stage.attempt == lease.attempt,
            Stage.state == "running",
        )
    )


def ended_well(context: Context, lease: Lease) -> bool:
    with context.db.read() as session:
        stage = session.get(Stage, lease.stage_id)
        return stage is not None and stage.attempt == lease.attempt and stage.state in DONE


def renew(context: Context, lease: Lease) -> bool:
    with context.db.write() as session:
        if stage := held_stage(session, lease):
            stage.lease_until = context.db.clock(session) + timedelta(seconds=context.settings.lease_seconds)
        return stage is not None


def hand_back(context: Context, lease: Lease) -> None:
    """Give up a healthy stage, at no cost to its attempts."""
    with context.db.write() as session:
        if stage := held_stage(session, lease):
            transitions.requeue(stage)


def report_failure(context: Context, lease: Lease, code: str, detail: str) -> None:
    """Another attempt would fail the same way."""
    with context.db.write() as session:
        if stage := held_stage(session, lease):
            transitions.fail(stage, code, detail)


def report_crash(context: Context, lease: Lease, cause: str) -> None:
    with context.db.write() as session:
        if stage := held_stage(session, lease):
            _count_crash(context, session, stage, cause)


def report_outage(context: Context, lease: Lease, code: str, detail: str, patience_seconds: float) -> None:
    """Something outside does not answer. The stage waits, and its attempts count only past the patience."""
    with context.db.write() as session:
        if stage := held_stage(session, lease):
            moment = context.db.clock(session)
            waited = (moment - (stage.started_at or moment)).total_seconds()
            stage.crashes += waited >= patience_seconds
            if stage.crashes < context.settings.max_attempts:
                transitions.requeue(stage)
                stage.not_before = moment + timedelta(seconds=OUTAGE_SWEEPS * context.settings.sweep_seconds)
            else:
                transitions.fail(stage, code, f"{detail} Then retry the job.")


def reclaim_expired(context: Context) -> None:
    with context.db.write() as session:
        expired = select(Stage).where(Stage.state == "running", Stage.lease_until < context.db.clock(session))
        for stage in session.scalars(expired).all():
            _count_crash(context, session, stage, "its worker stopped renewing the lease")


def _count_crash(context: Context, session: Session, stage: Stage, cause: str) -> None:
    stage.crashes += 1
    if stage.crashes < context.settings.max_attempts:
        transitions.requeue(stage)
        # Without a pause, a short outage of the store would use up every attempt.
        pause = timedelta(seconds=context.settings.sweep_seconds * (stage.crashes**2 - 0.5))
        stage.not_before = context.db.clock(session) + pause
    else:
        detail = (
            f"The stage crashed {stage.crashes} times, last because {cause}. Mend that, and retry the job."
        )
        transitions.fail(stage, "attempts_exhausted", detail)
