"""Which consumers are alive, and what work waits in their queues."""

from collections import Counter
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from reidloop_services.core.context import Context
from reidloop_services.core.db.database import Database
from reidloop_services.core.settings import Settings
from reidloop_services.galleries.tables import Gallery
from reidloop_services.jobs.kinds import QUEUES
from reidloop_services.jobs.scheduler import is_ready
from reidloop_services.jobs.tables import Stage
from reidloop_services.ops.tables import Heartbeat
from reidloop_services.people.rows import count_waiting
from reidloop_services.sites.tables import Upload
from reidloop_services.uploads.archives import is_overdue
from reidloop_services.webhooks.tables import Delivery

BEAT_SECONDS = 10
SILENT_AFTER = timedelta(seconds=3.5 * BEAT_SECONDS)
FORGOTTEN_AFTER = timedelta(minutes=10)


# Work that waits. The database knows it exactly, where the broker may hold a message twice or not at all.


class Load(NamedTuple):
    waiting: int  # ready to run, so not those that wait for their turn to train
    running: int  # under a lease that has not run out


def queue_loads(db: Database, session: Session) -> dict[str, Load]:
    moment = db.clock(session)
    is_running = Stage.state == "running"
    is_abandoned = is_running & (Stage.lease_until < moment)
    waiting = Counter(session.scalars(select(Stage.queue).where(is_ready(moment) | is_abandoned)))
    running = Counter(session.scalars(select(Stage.queue).where(is_running, ~is_abandoned)))
    return {queue: Load(waiting[queue], running[queue]) for queue in QUEUES}


def overdue_uploads(session: Session, settings: Settings) -> int:
    """Raw footage that the sweeper should have deleted."""
    return session.scalars(select(func.count(Upload.id)).where(is_overdue(settings))).one()


def ungrouped_items(session: Session) -> int:
    galleries = session.scalars(select(Gallery).where(Gallery.group_people)).all()
    return sum(count_waiting(session, gallery) for gallery in galleries)


def pending_webhooks(session: Session) -> int:
    return session.scalars(select(func.count(Delivery.id)).where(Delivery.state == "pending")).one()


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
