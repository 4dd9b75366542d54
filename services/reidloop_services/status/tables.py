from datetime import datetime

from sqlalchemy import JSON, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from reidloop_services.db.base import Base


class Heartbeat(Base):
    """One consumer's. No rule depends on it: leases say who holds a stage."""

    __tablename__ = "heartbeats"

    host: Mapped[str] = mapped_column(primary_key=True)
    pid: Mapped[int] = mapped_column(primary_key=True)
    queue: Mapped[str]
    device: Mapped[str]
    seen_at: Mapped[datetime]


class LossCurve(Base):
    __tablename__ = "loss_curves"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    points: Mapped[list[list[float]]] = mapped_column(
        JSON
    )  # a step, and the mean loss since the point before
