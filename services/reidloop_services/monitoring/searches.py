"""Search rate and latency. They come from the audit log, which every API process writes."""

from datetime import timedelta
from typing import NamedTuple

import numpy as np
from sqlalchemy import Integer, cast, extract, func, literal_column, select

from reidloop_services.access.callers import SEARCH
from reidloop_services.access.tables import AuditEntry
from reidloop_services.context import Context
from reidloop_services.db.base import now

MINUTES = 60
TIMED_SEARCHES = 1000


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
