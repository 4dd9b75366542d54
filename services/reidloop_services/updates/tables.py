from sqlalchemy import JSON, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from reidloop_services.db.base import Base, Json


class LossCurve(Base):
    __tablename__ = "loss_curves"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    points: Mapped[list[list[float]]] = mapped_column(
        JSON
    )  # a step, and the mean loss since the point before
    terms: Mapped[Json | None]  # such points for each part of the loss; earlier releases kept none
