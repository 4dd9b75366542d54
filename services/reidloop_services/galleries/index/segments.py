"""Segments in the object store: writing, checking, and wiping removed items out of them."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import structlog
from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from reidloop_engine.errors import DataError
from reidloop_engine.search.index import Segment
from reidloop_services.context import Context
from reidloop_services.db.base import new_id, now
from reidloop_services.galleries.index.reading import refresh_labels
from reidloop_services.galleries.tables import GalleryItem, StoredSegment
from reidloop_services.objects.recording import require_recent
from reidloop_services.objects.trash import discard
from reidloop_services.storage import keys
from reidloop_services.storage.store import MissingObjectError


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
