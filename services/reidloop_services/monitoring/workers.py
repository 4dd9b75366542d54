"""Which consumers are alive, and what their queues hold."""

from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import delete, select

from reidloop_services.context import Context
from reidloop_services.monitoring.backlog import queue_loads
from reidloop_services.monitoring.tables import Heartbeat

BEAT_SECONDS = 10
SILENT_AFTER = timedelta(seconds=3.5 * BEAT_SECONDS)
FORGOTTEN_AFTER = timedelta(minutes=10)


class Consumer(NamedTuple):
    host: str
    pid: int
    queue: str
    device: str


class QueueStatus(NamedTuple):
    name: str
    running: int
    waiting: int  # stages that lack nothing but a free worker
    alive: list[Consumer]
    silent: list[Consumer]


def beat(context: Context, consumer: Consumer) -> None:
    with context.db.append() as session:
        moment = context.db.clock(session)
        session.execute(delete(Heartbeat).where(Heartbeat.seen_at < moment - FORGOTTEN_AFTER))
        session.merge(Heartbeat(**consumer._asdict(), seen_at=moment))


def sign_off(context: Context, consumer: Consumer) -> None:
    with context.db.append() as session:
        session.execute(delete(Heartbeat).filter_by(host=consumer.host, pid=consumer.pid))


def queue_statuses(context: Context) -> list[QueueStatus]:
    with context.db.read() as session:
        moment = context.db.clock(session)
        loads = queue_loads(context.db, session)
        recent = select(Heartbeat).where(Heartbeat.seen_at >= moment - FORGOTTEN_AFTER)
        beats = session.scalars(recent.order_by(Heartbeat.host, Heartbeat.pid)).all()

    def consumers(queue: str, *, silent: bool) -> list[Consumer]:
        return [
            Consumer(one.host, one.pid, one.queue, one.device)
            for one in beats
            if one.queue == queue and (moment - one.seen_at > SILENT_AFTER) == silent
        ]

    return [
        QueueStatus(
            name, load.running, load.waiting, consumers(name, silent=False), consumers(name, silent=True)
        )
        for name, load in loads.items()
    ]
