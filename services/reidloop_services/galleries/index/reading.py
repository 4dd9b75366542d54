"""What an index takes from the database."""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from reidloop_engine.search import FlatIndex, Ids
from reidloop_engine.search.flat import encode_labels
from reidloop_engine.search.index import Block, ExactBlock
from reidloop_services.context import Context
from reidloop_services.errors import ConflictError
from reidloop_services.galleries.tables import Gallery, GalleryItem, Removal
from reidloop_services.galleries.vectors import read_vectors
from reidloop_services.models.maps import Maps

LABELS = select(
    GalleryItem.id,
    GalleryItem.person_id,
    GalleryItem.camera,
    GalleryItem.captured_at,
    GalleryItem.captured_until,
)
LABELS_AT_ONCE = 5000


class OutdatedError(Exception):
    """The gallery has changed in a way that cannot be followed. Read it again, and start over."""


class ItemReader:
    def __init__(self, context: Context) -> None:
        self.context, self.maps = context, Maps(context.store)

    def vectors(
        self, session: Session, version: int, chosen: Sequence[ColumnElement[bool]], limit: int | None = None
    ) -> FlatIndex:
        return read_vectors(self.maps, session, version, chosen, limit)

    def block(
        self, session: Session, gallery_id: str, version: int, after_id: int, last_id: int, limit: int
    ) -> ExactBlock:
        """The first items in that range of ids."""
        chosen = [GalleryItem.gallery_id == gallery_id, GalleryItem.id > after_id, GalleryItem.id <= last_id]
        rows = session.execute(LABELS.where(*chosen).order_by(GalleryItem.id).limit(limit)).all()
        found = self.vectors(session, version, chosen, limit)
        if found.ids.tolist() != [row[0] for row in rows]:  # an index would never find those left out
            detail = f"Some items have no vector for version {version}. Promote that version again."
            raise ConflictError("vectors_missing", detail)
        return ExactBlock(found.ids, encode_labels(row[1:] for row in rows), found.vectors)


def removed_since(session: Session, gallery: Gallery, removals: int) -> Ids:
    """The ids that went after the gallery's `removals` had that value."""
    later = select(Removal.item_ids).where(Removal.gallery_id == gallery.id, Removal.number > removals)
    lists = session.scalars(later).all() if gallery.removals > removals else []
    if len(lists) != gallery.removals - removals:
        raise OutdatedError
    return np.array([item_id for ids in lists for item_id in ids], np.int64)


def relabelled_since(session: Session, gallery: Gallery, removals: int) -> list[int]:
    """Call `removed_since` first, which notices when the record no longer goes back that far."""
    later = select(Removal.relabelled).where(Removal.gallery_id == gallery.id, Removal.number > removals)
    lists = session.scalars(later).all() if gallery.removals > removals else []
    return sorted({item_id for ids in lists for item_id in ids})


def refresh_labels(session: Session, blocks: Sequence[Block], item_ids: Sequence[int]) -> None:
    for start in range(0, len(item_ids), LABELS_AT_ONCE):
        chosen = GalleryItem.id.in_(item_ids[start : start + LABELS_AT_ONCE])
        rows = session.execute(LABELS.where(chosen)).all()
        ids, labels = np.array([row[0] for row in rows], np.int64), encode_labels(row[1:] for row in rows)
        for block in blocks:
            block.relabel(ids, labels)
