"""Accepting the erasure of a person. The rows go at once; a job rewrites what is packed."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.db.base import Json
from reidloop_services.domains.service import find_domain
from reidloop_services.erased.mentions import Mentions
from reidloop_services.erased.people import person_digest
from reidloop_services.erased.tables import Erasure
from reidloop_services.errors import NotFoundError
from reidloop_services.galleries.removal import remove_items
from reidloop_services.galleries.service import find_gallery
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.imports.archives import retained_imports
from reidloop_services.jobs.scheduling import dispatch
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import Job
from reidloop_services.jobs.transitions import restart
from reidloop_services.names import as_stored, require_ids
from reidloop_services.privacy import receipts, site_erasure
from reidloop_services.privacy.ledger import last_erasure, record_erasure
from reidloop_services.privacy.schemas import ErasureRequest
from reidloop_services.transfers.removal import erase_transfers


def erase(context: Context, request: ErasureRequest) -> JobView:
    """A repeat that finds nothing new gives the earlier job, and retries it if it had failed."""
    require_ids(request.person_id)
    with context.db.write() as session:
        if request.person_id is None:
            job = _erase_items(session, find_gallery(session, request.gallery or ""), request.item_ids or [])
        elif request.gallery is not None:
            job = _erase_from_gallery(session, find_gallery(session, request.gallery), request.person_id)
        else:
            job = _erase_from_domain(session, request.domain or "", request.person_id)
        if job.state == "failed":
            restart(session, job)
        view = JobView.of(job)
    dispatch(context)
    return view


def _erase_from_domain(session: Session, name: str, person_id: str) -> Job:
    domain = find_domain(session, name)
    digest = person_digest(domain.id, person_id)
    request: Json = {"domain": name, "not_removed": [receipts.WEIGHTS, receipts.BACKUPS, receipts.DIGEST]}
    earlier = last_erasure(session, digest)
    unread = site_erasure.has_unread_upload(session, domain, earlier)  # before its report loses the person
    removed, restarted = site_erasure.remove_person(session, domain, person_id)
    removed |= erase_transfers(session, domain=name)
    if any(removed.values()) or unread:
        restarted += site_erasure.restart_ingests(session, domain)
        request |= {"restarted_jobs": sorted(set(restarted))}
        return record_erasure(session, domain.id, request, removed, digest=digest)
    return _repeated(earlier, request)


def _erase_from_gallery(session: Session, gallery: Gallery, person_id: str) -> Job:
    digest = person_digest(gallery.id, person_id)
    request = {"gallery": gallery.name, "not_removed": [receipts.BACKUPS, receipts.DIGEST]}
    named = Mentions(person_id).remove_from(session.scalars(select(Job).where(Job.gallery_id == gallery.id)))
    removed = remove_items(session, gallery, GalleryItem.person_id == as_stored(person_id))
    removed |= {"upload_images": 0, "id_records": named} | erase_transfers(session, gallery=gallery.name)
    earlier = last_erasure(session, digest)
    imports = retained_imports(session, gallery.id)
    if any(removed.values()) or any(not earlier or job.number > earlier.number for job in imports):
        return record_erasure(session, gallery.id, request, removed, digest=digest)
    return _repeated(earlier, request)


def _repeated(earlier: Job | None, request: Json) -> Job:
    if earlier is None:
        raise receipts.nothing_stored(request)
    return earlier


def _erase_items(session: Session, gallery: Gallery, item_ids: list[int]) -> Job:
    """Ids that are gone already are passed over: an item may expire while the caller decides."""
    wanted = GalleryItem.id.in_(item_ids)
    held = session.scalars(select(GalleryItem.id).where(GalleryItem.gallery_id == gallery.id, wanted)).all()
    if held:
        notes = [receipts.BACKUPS]
        if retained_imports(session, gallery.id):
            notes.append("The archive of an unfinished import may hold these images until it is deleted.")
        removed = remove_items(session, gallery, wanted)
        request = {"gallery": gallery.name, "removed": removed, "not_removed": notes}
        return record_erasure(session, gallery.id, request, removed, item_ids=sorted(held))
    by_item = select(Erasure).where(Erasure.owner_id == gallery.id, Erasure.item_ids.is_not(None))
    for earlier in session.scalars(by_item.order_by(Erasure.id.desc())).all():
        if set(item_ids).intersection(earlier.item_ids or ()):
            return earlier.job
    raise NotFoundError(
        "item_not_found", f"The gallery {gallery.name!r} holds none of these items. Search for them again."
    )
