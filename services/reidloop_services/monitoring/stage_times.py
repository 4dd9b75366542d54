"""How long stages run, over all workers."""

from itertools import groupby

from prometheus_client.core import HistogramMetricFamily
from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.db.base import LARGEST_INTEGER
from reidloop_services.monitoring.tables import StageTime

BOUNDS = (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)


def record_run(context: Context, stage: str, seconds: float, *, finished: bool) -> None:
    bound = next((bound for bound in BOUNDS if seconds <= bound), LARGEST_INTEGER)
    with context.db.write() as session:
        if bucket := session.get(StageTime, (stage, finished, bound)):
            bucket.runs += 1
            bucket.seconds += seconds
        else:
            session.add(StageTime(stage=stage, finished=finished, bound=bound, runs=1, seconds=seconds))


def stage_histogram(session: Session) -> HistogramMetricFamily:
    family = HistogramMetricFamily(
        "reidloop_stage_seconds", "The time of each attempt at a stage", labels=["stage", "outcome"]
    )
    rows = session.scalars(select(StageTime).order_by(StageTime.stage, StageTime.finished))
    for (stage, finished), group in groupby(rows, lambda row: (row.stage, row.finished)):
        own = [*group]
        buckets = [(f"{bound:.1f}", sum(row.runs for row in own if row.bound <= bound)) for bound in BOUNDS]
        family.add_metric(
            [stage, "finished" if finished else "interrupted"],
            [*buckets, ("+Inf", sum(row.runs for row in own))],
            sum(row.seconds for row in own),
        )
    return family
