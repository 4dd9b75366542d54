"""Removing items from a gallery, with their vectors and crops."""

from sqlalchemy import ColumnElement, delete, func, select
from sqlalchemy.orm import Session

from reidloop_services.galleries.tables import Gallery, GalleryItem, GalleryVector
from reidloop_services.privacy.trash import discard


def remove_items(session: Session, gallery: Gallery, chosen: ColumnElement[bool]) -> dict[str, int]:
    """How many items, vectors and crops went."""
    own = GalleryItem.gallery_id == gallery.id
    vectors = session.scalars(
        select(func.count(GalleryVector.item_id)).join(GalleryItem).where(own, chosen)
    ).one()
    image_keys = session.scalars(
        delete(GalleryItem).where(own, chosen).returning(GalleryItem.image_key)
    ).all()
    if image_keys:
        discard(session, *image_keys)
        gallery.removals += 1
        gallery.last_item_id = session.scalar(select(func.max(GalleryItem.id)).where(own)) or 0
        if not gallery.last_item_id:
            gallery.version = None
    return {"items": len(image_keys), "vectors": vectors, "crops": sum(map(bool, image_keys))}
