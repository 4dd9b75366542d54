"""Changing what was said about items, and telling their indexes."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.errors import InvalidError
from reidloop_services.galleries.entries import Entry
from reidloop_services.galleries.items import describe_item
from reidloop_services.galleries.queries import no_such_item
from reidloop_services.galleries.schemas import ItemDetails, Labels
from reidloop_services.galleries.service import find_gallery
from reidloop_services.galleries.tables import Gallery, GalleryItem, Removal, StoredSegment

INDEXED = ("person_id", "camera", "captured_at", "captured_until")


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
