"""Telling the queues which stages may run."""

from datetime import datetime, timedelta

import structlog
from sqlalchemy import ColumnElement, and_, exists, func, or_, select, update
from sqlalchemy.orm import aliased

from reidloop_services.context import Context
from reidloop_services.jobs.tables import ACTIVE, DONE, Job, Stage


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
