"""The jobs of a site or a gallery that is deleted."""

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from reidloop_services.erased.mentions import Mentions
from reidloop_services.jobs import transitions
from reidloop_services.jobs.artifacts import discard_artifacts
from reidloop_services.jobs.tables import ACTIVE, Artifact, Job


def abandon_jobs(session: Session, owned: ColumnElement[bool]) -> None:
    for job in session.scalars(select(Job).where(owned, Job.state.in_(ACTIVE))).all():
        transitions.cancel(job)
    discard_artifacts(session, Artifact.job_id.in_(select(Job.id).where(owned)))
    Mentions(None).remove_from(session.scalars(select(Job).where(owned)))
