"""Moving jobs through their stages: queueing a stage, leasing it to a worker, and recording how it ended."""

from datetime import datetime, timedelta
from typing import NamedTuple

import structlog
from sqlalchemy import ColumnElement, and_, exists, func, or_, select, update
from sqlalchemy.orm import Session, aliased, object_session

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import next_number, now
from reidloop_services.jobs.tables import ACTIVE, DONE, Job, JobState, Stage, StageState
from reidloop_services.webhooks.tables import announce_end

OUTAGE_SWEEPS = 3  # between tries


# Telling the queues which stages may run.


def is_ready(moment: datetime) -> ColumnElement[bool]:
    """A stage whose job is active, whose earlier stages are done, and whose lane no earlier job holds."""
    own, before, rival, rival_stage = aliased(Job), aliased(Stage), aliased(Job), aliased(Stage)
    lane_is_held = exists().where(
        rival.state.in_(ACTIVE),
        rival.turn < own.turn,
        rival_stage.job_id == rival.id,
        rival_stage.lane == Stage.lane,
        rival_stage.state.not_in(DONE),
    )
    # Without the first test, each stage that has no lane would be held against every active job.
    lane_is_free = Stage.lane.is_(None) | ~lane_is_held.correlate(own, Stage)
    waits_for_own = exists().where(
        before.job_id == Stage.job_id, before.position < Stage.position, before.state.not_in(DONE)
    )
    return and_(
        Stage.state == "queued",
        or_(Stage.not_before.is_(None), Stage.not_before <= moment),
        ~waits_for_own,
        exists().where(own.id == Stage.job_id, own.state.in_(ACTIVE), lane_is_free),
    )


def expects_work(context: Context, queue: str) -> bool:
    """Whether an active job has a stage for the queue, ready or not."""
    coming = select(Stage.id).join(Job).where(Job.state.in_(ACTIVE), Stage.state == "queued")
    with context.db.read() as session:
        return session.scalar(coming.where(Stage.queue == queue).limit(1)) is not None


def dispatch(context: Context) -> None:
    """Send the ready stages that were never sent, or so long ago that the message may be lost.

    A job has one message waiting on a queue, and gets the next when that one is claimed. So jobs take turns,
    however many parts one of them has.

    A second message is harmless, since only one claim can win. So is a failed send: the sweeper calls this.
    """
    try:
        for queue, stage_id in _mark_as_sent(context):
            context.send(queue, stage_id)
    except Exception as error:  # the caller's change is committed, and must not look refused
        structlog.get_logger().warning("stages were not sent; they will be later", error=str(error))


def _mark_as_sent(context: Context) -> list[tuple[str, int]]:
    with context.db.write() as session:
        moment = context.db.clock(session)
        stale = moment - timedelta(seconds=context.settings.lease_seconds)
        unsent = or_(Stage.sent_at.is_(None), Stage.sent_at < stale)
        firsts = select(func.min(Stage.id)).where(is_ready(moment)).group_by(Stage.job_id, Stage.queue)
        due = session.execute(
            select(Stage.queue, Stage.id)
            .where(Stage.id.in_(firsts.correlate(None)), unsent)
            .order_by(Stage.id)
        ).all()
        session.execute(update(Stage).where(Stage.id.in_([id for _, id in due])).values(sent_at=moment))
    return [(queue, stage_id) for queue, stage_id in due]


# How stages and jobs change state.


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


# Claiming a stage, keeping it, and taking it back from a worker that is gone.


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
            requeue(stage)


def report_failure(context: Context, lease: Lease, code: str, detail: str) -> None:
    """Another attempt would fail the same way."""
    with context.db.write() as session:
        if stage := held_stage(session, lease):
            fail(stage, code, detail)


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
                requeue(stage)
                stage.not_before = moment + timedelta(seconds=OUTAGE_SWEEPS * context.settings.sweep_seconds)
            else:
                fail(stage, code, f"{detail} Then retry the job.")


def reclaim_expired(context: Context) -> None:
    with context.db.write() as session:
        expired = select(Stage).where(Stage.state == "running", Stage.lease_until < context.db.clock(session))
        for stage in session.scalars(expired).all():
            _count_crash(context, session, stage, "its worker stopped renewing the lease")


def _count_crash(context: Context, session: Session, stage: Stage, cause: str) -> None:
    stage.crashes += 1
    if stage.crashes < context.settings.max_attempts:
        requeue(stage)
        # Without a pause, a short outage of the store would use up every attempt.
        pause = timedelta(seconds=context.settings.sweep_seconds * (stage.crashes**2 - 0.5))
        stage.not_before = context.db.clock(session) + pause
    else:
        detail = (
            f"The stage crashed {stage.crashes} times, last because {cause}. Mend that, and retry the job."
        )
        fail(stage, "attempts_exhausted", detail)
