"""Searching a gallery. The database is the truth; each process keeps an index that follows it."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from reidloop_engine.index import FlatIndex, Ids, track_vector
from reidloop_services.galleries.schemas import Match, SearchResult
from reidloop_services.galleries.service import find_gallery, version_for
from reidloop_services.galleries.tables import VECTOR_TYPE, Gallery, GalleryItem, GalleryVector
from reidloop_services.models.serving import ModelServer, Photo
from reidloop_services.names import require_ids

MAX_K = 1000
CACHED_GALLERIES = 32


@dataclass(frozen=True)
class Filters:
    person_id: str | None = None
    camera: str | None = None
    captured_after: datetime | None = None
    captured_before: datetime | None = None

    def conditions(self) -> list[ColumnElement[bool]]:
        require_ids(self.person_id, self.camera)
        conditions = []
        if self.person_id:
            conditions.append(GalleryItem.person_id == self.person_id)
        if self.camera:
            conditions.append(GalleryItem.camera == self.camera)
        if self.captured_after:
            conditions.append(GalleryItem.captured_at >= self.captured_after)
        if self.captured_before:
            conditions.append(GalleryItem.captured_at < self.captured_before)
        return conditions


class Searcher:
    def __init__(self, models: ModelServer) -> None:
        self.models, self.db = models, models.context.db
        self._indexes: OrderedDict[str, tuple[tuple[int | None, int], FlatIndex]] = OrderedDict()
        self._lock = threading.Lock()

    def search(self, name: str, photos: Sequence[Photo], k: int, filters: Filters) -> SearchResult:
        """Several photos are one person's track."""
        embedded_by, query = None, None
        while True:
            with self.db.read() as session:
                gallery = find_gallery(session, name)
                version = version_for(session, gallery)
                if query is not None and embedded_by == version.version:
                    index = self._index(session, gallery, len(query))
                    found = index.search(query, k, _among(session, gallery, filters))
                    matches = _matches(session, found, version.threshold)
                    return SearchResult(
                        model_version=version.version, threshold=version.threshold, matches=matches
                    )
            # No connection is held while the network runs, so a switch meanwhile means embedding again.
            embedded_by, query = version.version, track_vector(self.models.embed(version, photos))

    def drop_stale_indexes(self) -> None:
        """Let go of removed vectors, which no search would find but an idle process would go on holding."""
        with self._lock:
            cached = [*self._indexes]
        if not cached:
            return
        current = {}
        try:
            with self.db.read() as session:
                galleries = session.scalars(select(Gallery).where(Gallery.id.in_(cached)))
                current = {gallery.id: (gallery.version, gallery.removals) for gallery in galleries}
        finally:  # without the database, any of them may be stale
            with self._lock:
                for gallery_id in self._indexes.keys() & cached:
                    if self._indexes[gallery_id][0] != current.get(gallery_id):
                        del self._indexes[gallery_id]

    def _index(self, session: Session, gallery: Gallery, dimension: int) -> FlatIndex:
        state = gallery.version, gallery.removals
        with self._lock:
            cached_state, index = self._indexes.pop(gallery.id, (None, None))
            if index is None or cached_state != state or not len(index.ids):
                index = _read_index(session, gallery, 0, dimension)
            elif index.ids[-1] < gallery.last_item_id:
                index = index.extended(_read_index(session, gallery, int(index.ids[-1]), dimension))
            self._indexes[gallery.id] = state, index
            while len(self._indexes) > CACHED_GALLERIES:
                self._indexes.popitem(last=False)
        # Another request may have added items that this one's snapshot does not hold.
        count = np.searchsorted(index.ids, gallery.last_item_id, side="right")
        return FlatIndex(index.ids[:count], index.vectors[:count])


def _read_index(session: Session, gallery: Gallery, after: int, dimension: int) -> FlatIndex:
    rows = session.execute(
        select(GalleryItem.id, GalleryVector.vector)
        .join(GalleryVector)
        .where(
            GalleryItem.gallery_id == gallery.id,
            GalleryItem.id > after,
            GalleryVector.version == gallery.version,
        )
        .order_by(GalleryItem.id)
    ).all()
    vectors = np.frombuffer(b"".join(row.vector for row in rows), VECTOR_TYPE).reshape(-1, dimension)
    return FlatIndex(np.array([row.id for row in rows], np.int64), vectors)


def _among(session: Session, gallery: Gallery, filters: Filters) -> Ids | None:
    if conditions := filters.conditions():
        ids = session.scalars(select(GalleryItem.id).where(GalleryItem.gallery_id == gallery.id, *conditions))
        return np.fromiter(ids, np.int64)
    return None


def _matches(session: Session, found: list[tuple[int, float]], threshold: float | None) -> list[Match]:
    items = {
        item.id: item for item in session.scalars(select(GalleryItem).where(GalleryItem.id.in_(dict(found))))
    }
    return [
        Match(
            item_id=item_id,
            person_id=items[item_id].person_id,
            camera=items[item_id].camera,
            captured_at=items[item_id].captured_at,
            score=score,
            is_match=threshold is not None and score >= threshold,
        )
        for item_id, score in found
    ]
