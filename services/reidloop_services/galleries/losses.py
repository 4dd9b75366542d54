"""What new options would cost a gallery, for whoever must confirm them."""

from datetime import timedelta

from sqlalchemy import false, func, select

from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.galleries.service import find_gallery
from reidloop_services.galleries.tables import GalleryItem


def count_lost_to(context: Context, name: str, options: GalleryOptions) -> tuple[int, int]:
    """The crops that these options would delete, and the items that would expire at once."""
    days = options.retention_days
    crops = false() if options.keep_images else GalleryItem.image_key.is_not(None)
    expired = GalleryItem.created_at < now() - timedelta(days=days) if days else false()
    with context.db.read() as session:
        own = select(func.count(GalleryItem.id)).filter_by(gallery_id=find_gallery(session, name).id)
        return session.scalars(own.where(crops)).one(), session.scalars(own.where(expired)).one()
