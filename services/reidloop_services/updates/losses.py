"""An update's training loss, in a bounded number of points however long it trains."""

from math import ceil
from statistics import fmean
from time import monotonic

from reidloop_services.context import Context
from reidloop_services.jobs.attempt import PROGRESS_SECONDS, Attempt
from reidloop_services.updates.tables import LossCurve

MAX_POINTS = 200


def loss_curve(context: Context, job_id: str) -> list[list[float]]:
    with context.db.read() as session:
        curve = session.get(LossCurve, job_id)
        return curve.points if curve else []


class LossRecorder:
    def __init__(self, attempt: Attempt, first_step: int, steps: int) -> None:
        self._attempt, self._steps = attempt, steps
        # What an earlier attempt did after its last checkpoint is about to be done again.
        earlier = loss_curve(attempt.context, attempt.job.id)
        self._points = [point for point in earlier if point[0] <= first_step]
        self._losses: list[float] = []
        self._saved_at = monotonic()

    def add(self, step: int, loss: float) -> None:
        self._losses.append(loss)
        is_last = step == self._steps
        if is_last or step % ceil(self._steps / MAX_POINTS) == 0:
            self._points.append([step, round(fmean(self._losses), 4)])
            self._losses.clear()
            if is_last or monotonic() - self._saved_at >= PROGRESS_SECONDS:
                with self._attempt.write() as (session, stage):
                    session.merge(LossCurve(job_id=stage.job_id, points=self._points))
                self._saved_at = monotonic()
