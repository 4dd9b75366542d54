"""A domain's latest jobs."""

from sqlalchemy import select

from reidloop_services.context import Context
from reidloop_services.domains.service import find_domain
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import Job


def latest_jobs(context: Context, name: str, limit: int) -> list[JobView]:
    with context.db.read() as session:
        own = select(Job).where(Job.domain_id == find_domain(session, name).id)
        return [JobView.of(job) for job in session.scalars(own.order_by(Job.number.desc()).limit(limit))]
