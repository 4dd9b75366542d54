"""The cameras that a gallery's items name."""

from sqlalchemy import select

from reidloop_services.context import Context
from reidloop_services.galleries.service import find_gallery
from reidloop_services.galleries.tables import GalleryItem


def list_cameras(context: Context, name: str, limit: int) -> list[str]:
    """The first by name. It reads every item of the gallery."""
    with context.db.read() as session:
        own = select(GalleryItem.camera).filter_by(gallery_id=find_gallery(session, name).id)
        named = own.where(GalleryItem.camera.is_not(None)).distinct().order_by(GalleryItem.camera)
        return [*filter(None, session.scalars(named.limit(limit)))]
