"""An update's training loss and its parts, in a bounded number of points however long it trains."""

from collections import defaultdict
from collections.abc import Mapping
from math import ceil
from statistics import fmean
from time import monotonic

from pydantic import BaseModel, Field
from sqlalchemy import JSON, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import Base, Json
from reidloop_services.jobs.attempt import PROGRESS_SECONDS, Attempt
from reidloop_services.jobs.service import find_job
from reidloop_services.models.service import find_version

MAX_POINTS = 200
Points = list[list[float]]


class LossCurve(Base):
    __tablename__ = "loss_curves"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    points: Mapped[list[list[float]]] = mapped_column(
        JSON
    )  # a step, and the mean loss since the point before
    terms: Mapped[Json | None]  # such points for each part of the loss; earlier releases kept none


class Losses(BaseModel):
    """Each point is a step, and the mean since the point before. A job that trained nothing has none."""

    total: Points
    terms: dict[str, Points] = Field(description="The parts that the recipe uses. They add up to the total")


def job_losses(context: Context, job_id: str) -> Losses:
    with context.db.read() as session:
        curve = session.get(LossCurve, find_job(session, job_id).id)
    terms = (curve.terms or {}) if curve else {}
    used = {name: points for name, points in terms.items() if any(loss for _, loss in points)}
    return Losses(total=curve.points if curve else [], terms=used)


def version_losses(context: Context, number: int) -> Losses:
    with context.db.read() as session:
        job_id = find_version(session, number).job_id
    return job_losses(context, job_id)


class LossRecorder:
    def __init__(self, attempt: Attempt, first_step: int, steps: int) -> None:
        self._attempt, self._steps = attempt, steps
        # What an earlier attempt did after its last checkpoint is about to be done again.
        earlier = job_losses(attempt.context, attempt.job.id)
        self._curves = {
            name: [point for point in points if point[0] <= first_step]
            for name, points in {"total": earlier.total, **earlier.terms}.items()
        }
        self._losses: dict[str, list[float]] = defaultdict(list)
        self._saved_at = monotonic()

    def add(self, step: int, loss: float, terms: Mapping[str, float]) -> None:
        for name, value in {"total": loss, **terms}.items():
            self._losses[name].append(value)
        is_last = step == self._steps
        if is_last or step % ceil(self._steps / MAX_POINTS) == 0:
            for name, values in self._losses.items():
                self._curves.setdefault(name, []).append([step, round(fmean(values), 4)])
            self._losses.clear()
            if is_last or monotonic() - self._saved_at >= PROGRESS_SECONDS:
                self._save()

    def _save(self) -> None:
        terms = {name: points for name, points in self._curves.items() if name != "total"}
        with self._attempt.write() as (session, stage):
            session.merge(LossCurve(job_id=stage.job_id, points=self._curves["total"], terms=terms))
        self._saved_at = monotonic()
