"""An index's segments: reading their items from the database, storing them, and wiping removed items."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import structlog
from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from reidloop_engine.errors import DataError
from reidloop_engine.search import FlatIndex, Ids
from reidloop_engine.search.flat import encode_labels
from reidloop_engine.search.index import Block, ExactBlock, Segment
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import new_id, now
from reidloop_services.core.errors import ConflictError
from reidloop_services.core.objects import discard, require_recent
from reidloop_services.core.storage import keys
from reidloop_services.core.storage.store import MissingObjectError
from reidloop_services.galleries.tables import Gallery, GalleryItem, Removal, StoredSegment
from reidloop_services.galleries.versions import read_vectors
from reidloop_services.models.maps import Maps

LABELS = select(
    GalleryItem.id,
    GalleryItem.person_id,
    GalleryItem.camera,
    GalleryItem.captured_at,
    GalleryItem.captured_until,
)
LABELS_AT_ONCE = 5000


# What an index takes from the database.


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


class Written(NamedTuple):
    key: str
    size: int
    checksum: int


def stored_segments(session: Session, gallery_id: str, version: int) -> Sequence[StoredSegment]:
    own = select(StoredSegment).filter_by(gallery_id=gallery_id, version=version)
    return session.scalars(own.order_by(StoredSegment.last_item_id)).all()


@contextmanager
def writing(context: Context, gallery_id: str, segment: Segment) -> Iterator[tuple[Session, Written]]:
    """Gives a transaction. The object is deleted again unless that gives it a row."""
    content, stored_since = segment.to_bytes(), now()
    key = context.store.put_bytes(f"{keys.index(gallery_id)}{new_id()}", content)
    try:
        written = Written(key, len(content), zlib.crc32(content))
        with context.db.write() as session:
            yield session, written
            require_recent(context.settings, stored_since)
    finally:
        with context.db.read() as session:
            recorded = session.scalar(select(StoredSegment.id).filter_by(key=key))
        if not recorded:
            context.store.delete([key])


def load_segment(context: Context, stored: StoredSegment) -> Segment | None:
    """Without its removed items. None if the object has been replaced, or must now be rebuilt."""
    if stored.key is None:
        return None
    try:
        content = context.store.get(stored.key)
        if zlib.crc32(content) != stored.checksum:
            raise DataError("Its checksum is wrong.")
        segment = Segment.from_bytes(content)
    except (MissingObjectError, DataError) as error:
        give_up(context, stored.key, str(error))
        return None
    segment.remove(np.array(stored.to_wipe, np.int64))
    if stored.to_relabel or segment.lacks_last_times:
        with context.db.read() as session:
            tracks = _tracks_of(session, stored, segment) if segment.lacks_last_times else ()
            refresh_labels(session, [segment], [*stored.to_relabel, *tracks])
    return segment


def _tracks_of(session: Session, stored: StoredSegment, segment: Segment) -> Sequence[int]:
    """The ids of its items that last for some time."""
    own = GalleryItem.id.between(int(segment.ids[0]), stored.last_item_id)
    lasting = select(GalleryItem.id).where(own, GalleryItem.captured_until > GalleryItem.captured_at)
    return session.scalars(lasting.filter_by(gallery_id=stored.gallery_id)).all()


def give_up(context: Context, key: str, cause: str) -> None:
    with context.db.write() as session:
        if stored := session.scalar(select(StoredSegment).filter_by(key=key)):
            structlog.get_logger().warning("an index segment will be rebuilt", key=key, cause=cause)
            discard(session, key)
            stored.key = None


def wipe_removed(context: Context, *chosen: ColumnElement[bool]) -> None:
    """Rewrite the segments that hold removed items or old labels. Their old objects go to the trash."""
    stale = func.json_array_length(StoredSegment.to_wipe) + func.json_array_length(StoredSegment.to_relabel)
    holds_some = (stale > 0) & StoredSegment.key.is_not(None)
    with context.db.read() as session:
        due = session.scalars(select(StoredSegment.id).where(holds_some, *chosen)).all()
    for segment_id in due:
        while True:
            with context.db.read() as session:
                stored = session.scalar(select(StoredSegment).filter_by(id=segment_id).where(holds_some))
            if stored is None or _rewrite(context, stored):
                break


def _rewrite(context: Context, stored: StoredSegment) -> bool:
    """A rewritten object replaces only the one that it was made from."""
    segment = load_segment(context, stored)
    if segment is None:
        return False
    with writing(context, stored.gallery_id, segment) as (session, written):
        current = session.scalar(select(StoredSegment).filter_by(key=stored.key))
        if current:
            discard(session, current.key)
            current.key, current.size, current.checksum = written
            current.to_wipe, current.written_at = current.to_wipe[len(stored.to_wipe) :], now()
            current.to_relabel = current.to_relabel[len(stored.to_relabel) :]
        return current is not None
