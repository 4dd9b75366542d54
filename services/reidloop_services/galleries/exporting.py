"""Handing out a gallery's vectors, a page at a time."""

from typing import Literal

from sqlalchemy import select

from reidloop_services.galleries.given_vectors import as_base64
from reidloop_services.galleries.index.reading import ItemReader
from reidloop_services.galleries.schemas import ItemVector
from reidloop_services.galleries.search import Filters
from reidloop_services.galleries.service import find_gallery
from reidloop_services.galleries.tables import GalleryItem
from reidloop_services.paging import Page, Paging

Encoding = Literal["numbers", "base64"]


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
