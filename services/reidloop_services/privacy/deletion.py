"""Deleting a whole domain or gallery. The rows go at once; a job sees the objects gone."""

from sqlalchemy import ColumnElement, delete, func, select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.db.base import Json
from reidloop_services.domains.service import find_domain
from reidloop_services.domains.tables import Domain, Memory, MemoryItem
from reidloop_services.galleries.service import count_items, find_gallery
from reidloop_services.jobs import transitions
from reidloop_services.jobs.artifacts import discard_artifacts
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.scheduling import Step, create_job, dispatch
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import ACTIVE, Artifact, Job
from reidloop_services.privacy.trash import discard, empty_trash
from reidloop_services.storage import keys

BACKUPS = "Backups made earlier still hold the data."
WEIGHTS = "Model versions that learned this site keep their weights: they are not unlearned."


def delete_domain(context: Context, name: str) -> JobView:
    with context.db.write() as session:
        domain = find_domain(session, name)
        memory_images = select(func.count(MemoryItem.id)).join(Memory).where(Memory.domain_id == domain.id)
        removed = {
            "memory_images": session.scalar(memory_images),
            "evaluation_images": domain.evaluation_images,
            "uploads": sum(1 for upload in domain.uploads if upload.archive_key),
        }
        remove_domain(session, domain)
        job = _erasure(session, {"domain": name, "removed": removed, "not_removed": [WEIGHTS, BACKUPS]})
    dispatch(context)
    return job


def remove_domain(session: Session, domain: Domain) -> None:
    _abandon_jobs(session, Job.domain_id == domain.id)
    discard(session, keys.domain(domain.id))
    session.execute(delete(Domain).where(Domain.id == domain.id))


def delete_gallery(context: Context, name: str) -> JobView:
    with context.db.write() as session:
        gallery = find_gallery(session, name)
        removed = {"items": count_items(session, [gallery.id]).get(gallery.id, 0)}
        _abandon_jobs(session, Job.gallery_id == gallery.id)
        discard(session, keys.gallery(gallery.id))
        session.delete(gallery)
        job = _erasure(session, {"gallery": name, "removed": removed, "not_removed": [BACKUPS]})
    dispatch(context)
    return job


def run_erase(attempt: Attempt) -> None:
    empty_trash(attempt.context)
    with attempt.finish() as (_, stage):
        stage.job.result = stage.job.request


def _abandon_jobs(session: Session, owned: ColumnElement[bool]) -> None:
    for job in session.scalars(select(Job).where(owned, Job.state.in_(ACTIVE))).all():
        transitions.cancel(job)
    discard_artifacts(session, Artifact.job_id.in_(select(Job.id).where(owned)))


def _erasure(session: Session, receipt: Json) -> JobView:
    return JobView.of(create_job(session, "erasure", [Step("erase", "control")], receipt))
