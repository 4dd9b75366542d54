"""Removing items from a gallery, with their vectors and crops, and telling its indexes."""

from bisect import bisect_right
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import ColumnElement, delete, func, select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.galleries.tables import Gallery, GalleryItem, GalleryVector, Removal, StoredSegment
from reidloop_services.idempotency.forgetting import forget_bodies
from reidloop_services.idempotency.tables import KeyedRequest
from reidloop_services.objects.trash import discard

ITEMS_PER_TRANSACTION = 5000


def remove_items(session: Session, gallery: Gallery, chosen: ColumnElement[bool]) -> dict[str, int]:
    """How many items, vectors and crops went."""
    own = GalleryItem.gallery_id == gallery.id
    vectors = session.scalars(
        select(func.count(GalleryVector.item_id)).join(GalleryItem).where(own, chosen)
    ).one()
    forget_bodies(session, KeyedRequest.id.in_(select(GalleryItem.request_id).where(own, chosen)))
    removed = session.execute(
        delete(GalleryItem).where(own, chosen).returning(GalleryItem.id, GalleryItem.image_key)
    ).all()
    ids, image_keys = sorted(item_id for item_id, _ in removed), [key for _, key in removed if key]
    if ids:
        discard(session, *image_keys)
        gallery.removals += 1
        gallery.item_count -= len(ids)
        gallery.last_item_id = session.scalar(select(func.max(GalleryItem.id)).where(own)) or 0
        if not gallery.last_item_id:
            gallery.version = None
        session.add(Removal(gallery_id=gallery.id, number=gallery.removals, item_ids=ids))
        _mark_in_segments(session, gallery, ids)
    return {"items": len(ids), "vectors": vectors, "crops": len(image_keys)}


def expire_gallery_items(context: Context) -> None:
    while _expire_some_items(context):
        context.db.forget_deleted_rows()


def _expire_some_items(context: Context) -> bool:
    with context.db.write() as session:
        for gallery in session.scalars(select(Gallery).where(Gallery.retention_days.is_not(None))).all():
            oldest = now() - timedelta(days=gallery.retention_days or 0)
            due = select(GalleryItem.id).where(
                GalleryItem.gallery_id == gallery.id, GalleryItem.created_at < oldest
            )
            if ids := session.scalars(due.limit(ITEMS_PER_TRANSACTION)).all():
                remove_items(session, gallery, GalleryItem.id.in_(ids))
                return True
    return False


def _mark_in_segments(session: Session, gallery: Gallery, ids: Sequence[int]) -> None:
    own = select(StoredSegment).where(StoredSegment.gallery_id == gallery.id)
    marked: dict[int, int] = {}  # by version
    for segment in session.scalars(own.order_by(StoredSegment.last_item_id)).all():
        start, end = marked.get(segment.version, 0), bisect_right(ids, segment.last_item_id)
        marked[segment.version] = end
        if end - start == segment.item_count:
            discard(session, segment.key)
            session.delete(segment)
        elif end > start:
            segment.item_count -= end - start
            segment.to_wipe = [*segment.to_wipe, *ids[start:end]]
