"""Counting what a deletion would take, for whoever must confirm it."""

from datetime import timedelta

from sqlalchemy import ColumnElement, false, func, select

from reidloop_engine.data.listing import clean_id
from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.domains.service import find_domain
from reidloop_services.domains.tables import Memory, MemoryItem
from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.galleries.service import find_gallery
from reidloop_services.galleries.tables import GalleryItem
from reidloop_services.names import as_stored, require_ids
from reidloop_services.privacy.schemas import ErasureRequest


def count_memory_images(context: Context, name: str, person_id: str | None = None) -> int:
    """In all of the domain's memories."""
    with context.db.read() as session:
        own = Memory.domain_id == find_domain(session, name).id
        people = session.scalars(select(MemoryItem.person_id).join(Memory).where(own))
        return sum(person_id is None or clean_id(one) == clean_id(person_id) for one in people)


def count_erased(context: Context, request: ErasureRequest) -> int:
    """A domain's memory images, or a gallery's items. What packs hold is known only once they are read."""
    require_ids(request.person_id)
    if request.gallery is None:
        return count_memory_images(context, request.domain or "", request.person_id)
    if request.person_id is None:
        return _count_items(context, request.gallery, GalleryItem.id.in_(request.item_ids or []))
    named = GalleryItem.person_id == as_stored(request.person_id)
    return _count_items(context, request.gallery, named)


def count_lost_to(context: Context, name: str, options: GalleryOptions) -> tuple[int, int]:
    """The crops that these options would delete, and the items that would expire at once."""
    days = options.retention_days
    crops = false() if options.keep_images else GalleryItem.image_key.is_not(None)
    expired = GalleryItem.created_at < now() - timedelta(days=days) if days else false()
    return _count_items(context, name, crops), _count_items(context, name, expired)


def _count_items(context: Context, name: str, chosen: ColumnElement[bool]) -> int:
    with context.db.read() as session:
        own = GalleryItem.gallery_id == find_gallery(session, name).id
        return session.scalars(select(func.count(GalleryItem.id)).where(own, chosen)).one()
