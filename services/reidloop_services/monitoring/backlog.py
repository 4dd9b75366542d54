"""Work that waits. The database knows it exactly, where the broker may hold a message twice or not at all."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from reidloop_services.db.database import Database
from reidloop_services.domains.tables import Upload
from reidloop_services.galleries.tables import Gallery
from reidloop_services.jobs.kinds import QUEUES
from reidloop_services.jobs.scheduling import is_ready
from reidloop_services.jobs.tables import Stage
from reidloop_services.people.rows import count_waiting
from reidloop_services.settings import Settings
from reidloop_services.updates.purge import is_overdue
from reidloop_services.webhooks.tables import Delivery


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
