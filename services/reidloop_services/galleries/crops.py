"""Showing the crops that a gallery keeps."""

from collections.abc import Collection

from sqlalchemy import select

from reidloop_engine.data.images import decode, encode_jpeg
from reidloop_services.context import Context
from reidloop_services.errors import NotFoundError
from reidloop_services.galleries.service import find_gallery
from reidloop_services.galleries.tables import GalleryItem

THUMBNAIL = (256, 512)


def with_crops(context: Context, item_ids: Collection[int]) -> set[int]:
    kept = select(GalleryItem.id).where(GalleryItem.id.in_(item_ids), GalleryItem.image_key.is_not(None))
    with context.db.read() as session:
        return set(session.scalars(kept))


def crop_jpeg(context: Context, name: str, item_id: int) -> bytes:
    """Encoded anew, so that a browser is sent pixels and none of the file's metadata."""
    with context.db.read() as session:
        own = select(GalleryItem.image_key).where(GalleryItem.gallery_id == find_gallery(session, name).id)
        key = session.scalar(own.where(GalleryItem.id == item_id))
    if key is None:
        raise NotFoundError(
            "image_not_found", f"The gallery {name!r} keeps no image {item_id}. Search again."
        )
    image = decode(context.store.get(key))
    image.thumbnail(THUMBNAIL)
    return encode_jpeg(image)
