"""Which of a search's items have a crop to show."""

from collections.abc import Collection

from sqlalchemy import select

from reidloop_services.context import Context
from reidloop_services.galleries.tables import GalleryItem


def with_crops(context: Context, item_ids: Collection[int]) -> set[int]:
    kept = select(GalleryItem.id).where(GalleryItem.id.in_(item_ids), GalleryItem.image_key.is_not(None))
    with context.db.read() as session:
        return set(session.scalars(kept))
