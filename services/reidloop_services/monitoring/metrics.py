"""The metrics of the whole installation. They are read from the database, so all API processes agree."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeVar, get_args

from prometheus_client.core import GaugeMetricFamily, Metric
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.errors import NotFoundError
from reidloop_services.health import SERVERS
from reidloop_services.job_control import KINDS
from reidloop_services.jobs.tables import UNLISTED, Job, JobState
from reidloop_services.models.service import get_live_model
from reidloop_services.monitoring.backlog import (
    overdue_uploads,
    pending_webhooks,
    queue_loads,
    ungrouped_items,
)
from reidloop_services.monitoring.stage_times import stage_histogram
from reidloop_services.objects.tables import Trash
from reidloop_services.settings import Settings

Labels = TypeVar("Labels", bound=tuple[str, ...])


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


def _gauge(name: str, meaning: str, labels: Sequence[str], values: Mapping[Labels, float]) -> Metric:
    family = GaugeMetricFamily(f"reidloop_{name}", meaning, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family
