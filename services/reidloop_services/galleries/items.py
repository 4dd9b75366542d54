"""Listing and reading a gallery's items."""

from datetime import datetime
from urllib.parse import quote

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.data.images import media_type, visible_only
from reidloop_services.context import Context
from reidloop_services.errors import NotFoundError
from reidloop_services.galleries.kept_images import read_images
from reidloop_services.galleries.queries import no_such_item
from reidloop_services.galleries.schemas import ItemDetails
from reidloop_services.galleries.search import Filters
from reidloop_services.galleries.service import find_gallery
from reidloop_services.galleries.tables import GalleryItem
from reidloop_services.paging import Page, Paging


def list_items(
    context: Context,
    name: str,
    filters: Filters,
    paging: Paging,
    enrolled_after: datetime | None = None,
    enrolled_before: datetime | None = None,
) -> Page[ItemDetails]:
    with context.db.read() as session:
        own = select(GalleryItem).where(GalleryItem.gallery_id == find_gallery(session, name).id)
        if enrolled_after:
            own = own.where(GalleryItem.created_at >= enrolled_after)
        if enrolled_before:
            own = own.where(GalleryItem.created_at < enrolled_before)
        items, cursors = paging.fetch(session, own.where(*filters.conditions()), GalleryItem.id)
        return Page(items=[describe_item(name, item) for item in items], **cursors)


def get_item(context: Context, name: str, item_id: int) -> ItemDetails:
    with context.db.read() as session:
        return describe_item(name, _find_item(session, name, item_id))


def read_crop(context: Context, name: str, item_id: int) -> tuple[bytes, str]:
    """The kept image, and its media type. Of a track it is the middle one."""
    with context.db.read() as session:
        key = _find_item(session, name, item_id).image_key
    if key is None:
        detail = f"Item {item_id} has no image. A gallery keeps crops only while it is set to keep images."
        raise NotFoundError("image_not_kept", detail)
    images = read_images(context.store, key)
    content = visible_only(images[len(images) // 2])  # releases before 0.3 kept the whole file
    return content, media_type(content)


def _find_item(session: Session, name: str, item_id: int) -> GalleryItem:
    gallery, item = find_gallery(session, name), session.get(GalleryItem, item_id)
    if item is None or item.gallery_id != gallery.id:
        raise no_such_item(name, item_id)
    return item


def describe_item(name: str, item: GalleryItem) -> ItemDetails:
    return ItemDetails(
        id=item.id,
        **item.labels(),
        created_at=item.created_at,
        image_url=item.image_key and f"/v1/galleries/{quote(name, safe='')}/items/{item.id}/image",
    )
