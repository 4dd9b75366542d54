"""The rows of workers' heartbeats and of stages' times."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from reidloop_services.core.db.base import Base, BigInt
from reidloop_services.core.personal_data import PersonalData


class StageTime(Base):
    """One bucket of a histogram. It lies in the database, so workers need no port and may come and go."""

    __tablename__ = "stage_times"

    stage: Mapped[str] = mapped_column(primary_key=True)
    finished: Mapped[bool] = mapped_column(primary_key=True)
    bound: Mapped[int] = mapped_column(primary_key=True)  # the first that the runs' seconds do not pass
    runs: Mapped[BigInt]
    seconds: Mapped[float]


class Heartbeat(Base):
    """One consumer's. No rule depends on it: leases say who holds a stage."""

    __tablename__ = "heartbeats"

    host: Mapped[str] = mapped_column(primary_key=True)
    pid: Mapped[int] = mapped_column(primary_key=True)
    queue: Mapped[str]
    device: Mapped[str]
    seen_at: Mapped[datetime]


class Monitoring(PersonalData):
    backed_up = (StageTime,)
    left_out = (Heartbeat,)  # those workers run on the old installation
