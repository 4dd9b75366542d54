"""The metrics of the whole installation. They are read from the database, so all API processes agree."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import groupby, product
from typing import NamedTuple, TypeVar, get_args

import numpy as np
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from sqlalchemy import Integer, cast, extract, func, literal_column, select
from sqlalchemy.orm import Session

from reidloop_services.access.roles import SEARCH
from reidloop_services.access.tables import AuditEntry
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import LARGEST_INTEGER, now
from reidloop_services.core.errors import NotFoundError
from reidloop_services.core.health import SERVERS
from reidloop_services.core.objects import Trash
from reidloop_services.core.settings import Settings
from reidloop_services.galleries.drift import watched_cameras
from reidloop_services.jobs.tables import UNLISTED, Job, JobState
from reidloop_services.models.service import get_live_model
from reidloop_services.ops.job_control import KINDS
from reidloop_services.ops.tables import StageTime
from reidloop_services.ops.workers import overdue_uploads, pending_webhooks, queue_loads, ungrouped_items

BOUNDS = (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)

MINUTES = 60
TIMED_SEARCHES = 1000

Labels = TypeVar("Labels", bound=tuple[str, ...])


# How long stages run, over all workers.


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


# Search rate and latency. They come from the audit log, which every API process writes.


class SearchTraffic(NamedTuple):
    per_minute: list[int]  # answered, and oldest first
    failed: int
    median_seconds: float | None  # these two are of the latest TIMED_SEARCHES
    p95_seconds: float | None


def search_traffic(context: Context) -> SearchTraffic:
    """Over the last MINUTES."""
    moment = now()
    recent = (AuditEntry.action == SEARCH.name) & (AuditEntry.at > moment - timedelta(minutes=MINUTES))
    answered = AuditEntry.outcome == "ok"
    age = cast(int(moment.timestamp()) - extract("epoch", AuditEntry.at), Integer) // 60
    counts = select(age.label("age"), func.count(), func.count().filter(answered)).where(recent)
    timed = select(AuditEntry.seconds).where(recent, answered, AuditEntry.seconds.is_not(None))
    with context.db.read() as session:
        rows = session.execute(counts.group_by(literal_column("age"))).all()
        seconds = session.scalars(timed.order_by(AuditEntry.at.desc()).limit(TIMED_SEARCHES)).all()
    per_minute = [0] * MINUTES
    for minutes_ago, _, count in rows:  # another host's clock may be a little off
        per_minute[-1 - min(max(minutes_ago, 0), MINUTES - 1)] += count
    median, p95 = np.percentile(np.array(seconds), [50, 95]).tolist() if seconds else (None, None)
    return SearchTraffic(per_minute, sum(total - count for _, total, count in rows), median, p95)


@dataclass(frozen=True)
class InstallationMetrics:
    """A collector, in prometheus_client's sense."""

    context: Context
    failing: Sequence[str]  # of the SERVERS

    def collect(self) -> Iterable[Metric]:
        answers = {(server,): server not in self.failing for server in SERVERS}
        families = [_gauge("server_up", "Whether this API process reaches the server", ["server"], answers)]
        if "database" not in self.failing:
            with self.context.db.read() as session:
                families += [
                    *self._work(session),
                    *_deletions(session, self.context.settings),
                    *_cameras(session),
                    stage_histogram(session),
                ]
            families += self._accuracy()
        return families

    def _work(self, session: Session) -> Iterator[Metric]:
        loads = queue_loads(self.context.db, session).items()
        waiting = {(queue,): load.waiting for queue, load in loads}
        yield _gauge("queue_depth", "Stages that wait for a worker", ["queue"], waiting)
        running = {(queue,): load.running for queue, load in loads}
        yield _gauge("stages_running", "Stages that a worker holds", ["queue"], running)
        every = product((kind.name for kind in KINDS), get_args(JobState))
        jobs = Counter(dict.fromkeys(every, 0))  # from 0, so that a first failure shows
        counts = select(Job.kind, Job.state, func.count()).group_by(Job.kind, Job.state)
        counts = counts.where(Job.number != UNLISTED)
        jobs.update({(kind, state): count for kind, state, count in session.execute(counts)})
        yield _gauge("jobs", "Jobs in each state", ["kind", "state"], jobs)
        ungrouped = {(): ungrouped_items(session)}
        yield _gauge("ungrouped_items", "Items that wait to be grouped into people", [], ungrouped)
        pending = {(): pending_webhooks(session)}
        yield _gauge("pending_webhooks", "Deliveries that are yet to be sent, or tried again", [], pending)

    def _accuracy(self) -> Iterator[Metric]:
        try:
            live = get_live_model(self.context)
        except NotFoundError:
            return
        yield _gauge("live_version", "The version that is live", [], {(): live.version})
        for gauge, kind, figure, name in (
            ("site_map", "labelled", "map", "mAP"),
            ("site_rank1", "labelled", "rank1", "rank-1"),
            ("site_label_free_score", "label-free", "map", "label-free score"),
        ):
            values = {
                (site, str(site in live.domains).lower()): value
                for site, scores in live.metrics.items()
                if scores.kind == kind and (value := getattr(scores, figure)) is not None
            }
            meaning = f"The live version's {name} on a site, in percent"
            yield _gauge(gauge, meaning, ["site", "learned"], values)


def _deletions(session: Session, settings: Settings) -> Iterator[Metric]:
    owed, refused = session.execute(select(func.count(Trash.id), func.count(Trash.refusal))).one()
    yield _gauge(
        "pending_deletions", "Objects whose rows are gone, and which the store holds", [], {(): owed}
    )
    yield _gauge("refused_deletions", "Those of them that the store refuses to delete", [], {(): refused})
    overdue = overdue_uploads(session, settings)
    yield _gauge("overdue_uploads", "Uploads kept past their deadline", [], {(): overdue})


def _cameras(session: Session) -> Iterator[Metric]:
    watches = {(one.gallery, one.watch.camera): one.watch for one in watched_cameras(session)}
    drifts = {labels: one.drift for labels, one in watches.items() if one.drift is not None}
    yield _gauge("camera_drift", "How far a camera has drifted, from 0 to 1", ["gallery", "camera"], drifts)
    verdicts = {labels: one.is_drifted for labels, one in watches.items() if one.is_drifted is not None}
    yield _gauge("camera_drifted", "Whether it has changed, or is new", ["gallery", "camera"], verdicts)


def _gauge(name: str, meaning: str, labels: Sequence[str], values: Mapping[Labels, float]) -> Metric:
    family = GaugeMetricFamily(f"reidloop_{name}", meaning, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family
