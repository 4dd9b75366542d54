"""Finding and removing a site's rows."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from reidloop_services.core.errors import ConflictError, NotFoundError
from reidloop_services.core.names import is_valid_name
from reidloop_services.core.objects import discard
from reidloop_services.core.storage import keys
from reidloop_services.erased.personal_data import abandon_jobs
from reidloop_services.jobs.tables import ACTIVE, Job
from reidloop_services.sites.tables import Domain


def find_domain(session: Session, name: str) -> Domain:
    if is_valid_name(name) and (domain := session.scalar(select(Domain).where(Domain.name == name))):
        return domain
    raise NotFoundError(
        "domain_not_found", f"There is no site {name!r}. Check the name against the list of sites."
    )


def require_idle(session: Session, upload_id: str) -> None:
    """Either of two jobs on one upload could purge it under the other."""
    if job_id := session.scalar(select(Job.id).where(Job.on_upload(upload_id), Job.state.in_(ACTIVE))):
        raise ConflictError(
            "upload_in_use", f"Job {job_id} is working on this upload. Wait for it, or cancel it."
        )


def remove_domain(session: Session, domain: Domain) -> None:
    abandon_jobs(session, Job.domain_id == domain.id)
    discard(session, keys.domain(domain.id))
    session.execute(delete(Domain).where(Domain.id == domain.id))
