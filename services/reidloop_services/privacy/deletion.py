"""Deleting a whole domain or gallery. The rows go at once; a job sees the objects gone."""

from sqlalchemy import func, select

from reidloop_services.context import Context
from reidloop_services.domains.service import find_domain, remove_domain
from reidloop_services.domains.tables import Memory, MemoryItem
from reidloop_services.erased.jobs import abandon_jobs
from reidloop_services.galleries.service import count_items, find_gallery
from reidloop_services.idempotency.forgetting import forget_bodies
from reidloop_services.idempotency.tables import KeyedRequest
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.scheduling import dispatch
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import Job
from reidloop_services.objects.trash import discard
from reidloop_services.privacy.ledger import record_erasure
from reidloop_services.privacy.receipts import BACKUPS, WEIGHTS, receipt, remove_remnants
from reidloop_services.storage import keys
from reidloop_services.transfers.removal import erase_transfers
from reidloop_services.updates.rewinding import undo_learning


def delete_domain(context: Context, name: str) -> JobView:
    with context.db.write() as session:
        domain = find_domain(session, name)
        memory_images = select(func.count(MemoryItem.id)).join(Memory).where(Memory.domain_id == domain.id)
        removed = {
            "memory_images": session.scalars(memory_images).one(),
            "evaluation_images": domain.evaluation_images,
            "uploads": sum(1 for upload in domain.uploads if upload.archive_key),
        }
        removed |= erase_transfers(session, domain=name)
        memories = set(session.scalars(select(Memory.id).where(Memory.domain_id == domain.id)))
        remove_domain(session, domain)
        _, restarted = undo_learning(session, memories)
        request = {"domain": name, "removed": removed, "not_removed": [WEIGHTS, BACKUPS]}
        job = JobView.of(record_erasure(session, domain.id, request | {"restarted_jobs": restarted}, removed))
    dispatch(context)
    return job


def delete_gallery(context: Context, name: str) -> JobView:
    with context.db.write() as session:
        gallery = find_gallery(session, name)
        removed = {"items": count_items(session, [gallery.id]).get(gallery.id, 0)}
        removed |= erase_transfers(session, gallery=name)
        abandon_jobs(session, Job.gallery_id == gallery.id)
        discard(session, keys.gallery(gallery.id))
        forget_bodies(session, KeyedRequest.gallery_id == gallery.id)
        session.delete(gallery)
        request = {"gallery": name, "removed": removed, "not_removed": [BACKUPS]}
        job = JobView.of(record_erasure(session, gallery.id, request, removed))
    dispatch(context)
    return job


def run_erase(attempt: Attempt) -> None:
    """For an erasure that has nothing to rewrite, and so knew from the start what would go."""
    remnants = remove_remnants(attempt.context, "gallery" in attempt.job.request)
    with attempt.finish() as (_, stage):
        stage.job.result = receipt(stage.job.request, stage.job.request["removed"], remnants)
