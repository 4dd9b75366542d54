"""Listing, reading, relabelling and exporting a gallery's items."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from typing import Literal
from urllib.parse import quote

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.data.images import media_type
from reidloop_services.core.context import Context
from reidloop_services.core.errors import InvalidError, NotFoundError
from reidloop_services.core.paging import Page, Paging
from reidloop_services.galleries.embedding import read_images
from reidloop_services.galleries.entries import Entry
from reidloop_services.galleries.index.segments import ItemReader
from reidloop_services.galleries.schemas import ItemDetails, ItemVector, Labels
from reidloop_services.galleries.search import Filters, no_such_item
from reidloop_services.galleries.service import find_gallery
from reidloop_services.galleries.tables import Gallery, GalleryItem, Removal, StoredSegment
from reidloop_services.galleries.vectors import as_base64
from reidloop_services.models.schemas import Photo
from reidloop_services.models.serving import ModelServer

INDEXED = ("person_id", "camera", "captured_at", "captured_until")

Encoding = Literal["numbers", "base64"]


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


def read_crop(models: ModelServer, name: str, item_id: int) -> tuple[bytes, str]:
    """The kept image, and its media type. Of a track it is the middle one."""
    with models.context.db.read() as session:
        key = _find_item(session, name, item_id).image_key
    if key is None:
        detail = f"Item {item_id} has no image. A gallery keeps crops only while it is set to keep images."
        raise NotFoundError("image_not_kept", detail)
    images = read_images(models.context.store, key)
    # Releases before 0.3 kept the whole file.
    content = models.visible_only(Photo("", images[len(images) // 2]))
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


def relabel(
    context: Context,
    name: str,
    item_ids: Collection[int],
    labels: Labels,
    on_relabel: Callable[[Session, Gallery, int], None],
) -> list[ItemDetails]:
    """All items or none. A field that was left out keeps its value, and None clears it.

    `on_relabel` runs in the same transaction, after each item whose person, camera or times changed.
    """
    changes = {
        field: getattr(labels, field) for field in labels.model_fields_set & Labels.model_fields.keys()
    }
    if not changes:
        raise InvalidError("invalid_request", f"Name what to change: {', '.join(Labels.model_fields)}.")
    with context.db.write(gallery=name) as session:
        gallery = find_gallery(session, name)
        chosen = select(GalleryItem).where(GalleryItem.gallery_id == gallery.id, GalleryItem.id.in_(item_ids))
        items = session.scalars(chosen.order_by(GalleryItem.id)).all()
        if missing := set(item_ids).difference(item.id for item in items):
            raise no_such_item(name, min(missing))
        stale = []
        for item in items:
            before = item.labels()
            entry = Entry(None, **before | changes)
            entry.require_valid()
            after = entry.labels()
            if after["person_id"] != before["person_id"]:
                item.is_renamed = True
            item.user_metadata = after.pop("metadata")
            for field, value in after.items():
                setattr(item, field, value)
            if any(after[field] != before[field] for field in INDEXED):
                stale.append(item.id)
                on_relabel(session, gallery, item.id)
        if stale:
            _tell_indexes(session, gallery, stale)
        return [describe_item(name, item) for item in items]


def _tell_indexes(session: Session, gallery: Gallery, ids: Sequence[int]) -> None:
    gallery.removals += 1
    session.add(Removal(gallery_id=gallery.id, number=gallery.removals, item_ids=[], relabelled=ids))
    own = select(StoredSegment).where(StoredSegment.gallery_id == gallery.id)
    marked: dict[int, int] = {}  # by version
    for segment in session.scalars(own.order_by(StoredSegment.last_item_id)).all():
        start, end = marked.get(segment.version, 0), bisect_right(ids, segment.last_item_id)
        marked[segment.version] = end
        if end > start:
            segment.to_relabel = [*segment.to_relabel, *ids[start:end]]


def list_vectors(
    reader: ItemReader, name: str, filters: Filters, paging: Paging, encoding: Encoding
) -> Page[ItemVector]:
    """As search compares them: mapped to the gallery's version, which may change between two pages."""
    with reader.context.db.read() as session:
        gallery = find_gallery(session, name)
        own = select(GalleryItem).where(GalleryItem.gallery_id == gallery.id, *filters.conditions())
        items, cursors = paging.fetch(session, own, GalleryItem.id)
        if gallery.version is None or not items:
            return Page(items=[], **cursors)
        found = reader.vectors(session, gallery.version, [GalleryItem.id.in_([one.id for one in items])])
        listed = [
            ItemVector(
                id=item.id,
                **item.labels(),
                model_version=gallery.version,
                vector=as_base64(vector) if encoding == "base64" else vector.tolist(),
            )
            for item, vector in zip(items, found.vectors, strict=True)
        ]
    return Page(items=listed, **cursors)
