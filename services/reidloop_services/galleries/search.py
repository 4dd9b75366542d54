"""Searching a gallery. The database is the truth; each process keeps an index that follows it."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from sqlalchemy import ColumnElement, select

from reidloop_engine.index import Ids, Vectors
from reidloop_engine.index.labels import Filter, listed
from reidloop_engine.index.ranking import Ranking
from reidloop_services.errors import InvalidError
from reidloop_services.galleries.index.cache import IndexCache
from reidloop_services.galleries.index.reading import ItemReader, OutdatedError
from reidloop_services.galleries.queries import Query, query_vector
from reidloop_services.galleries.schemas import Match, SearchResult
from reidloop_services.galleries.service import MAX_TRIES, find_gallery, keeps_changing, version_for
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.models.serving import ModelServer
from reidloop_services.models.thresholds import threshold_for
from reidloop_services.names import as_stored, require_ids

MAX_K = 1000
MAX_FILTER_IDS = 100  # each is a pass over a gallery's labels


@dataclass(frozen=True)
class Filters(Filter):
    def __post_init__(self) -> None:
        for field, ids in (("person_id", listed(self.person_id)), ("camera", listed(self.camera))):
            if len(ids) > MAX_FILTER_IDS:
                detail = f"A filter takes up to {MAX_FILTER_IDS} values of {field}, and this has {len(ids)}."
                raise InvalidError("invalid_request", detail)
            object.__setattr__(self, field, tuple(map(as_stored, ids)))
        require_ids(*listed(self.person_id), *listed(self.camera))

    def conditions(self) -> list[ColumnElement[bool]]:
        conditions: list[ColumnElement[bool]] = []
        if self.person_id:
            conditions.append(GalleryItem.person_id.in_(listed(self.person_id)))
        if self.camera:
            conditions.append(GalleryItem.camera.in_(listed(self.camera)))
        if self.captured_after:
            conditions.append(GalleryItem.captured_at >= self.captured_after)
        if self.captured_before:
            conditions.append(GalleryItem.captured_at < self.captured_before)
        return conditions


class Searcher:
    def __init__(self, models: ModelServer) -> None:
        self.models, self.db = models, models.context.db
        self.reader = ItemReader(models.context)
        self.indexes = IndexCache(self.reader)

    def search(
        self,
        name: str,
        query: Query,
        k: int,
        filters: Filters,
        ranking: Ranking | None = None,
        false_match_rate: float | None = None,
    ) -> SearchResult:
        queries: dict[int, Vectors] = {}  # by version
        for _ in range(MAX_TRIES):
            with self.db.read() as session:
                gallery = find_gallery(session, name)
                version = version_for(session, gallery)
            calibrated = threshold_for(version, false_match_rate)
            threshold = calibrated.threshold if calibrated else None
            # No connection is held while the network runs, so a switch meanwhile may mean embedding again.
            with suppress(OutdatedError):
                if version.version not in queries:
                    queries[version.version] = query_vector(self.models, self.reader, gallery, version, query)
                matches = self.nearest(gallery, queries[version.version], k, filters, threshold, ranking)
                return SearchResult(
                    model_version=version.version,
                    threshold=threshold,
                    false_match_rate=calibrated.false_match_rate if calibrated else None,
                    calibrated=calibrated is not None and calibrated.calibrated,
                    matches=matches,
                )
        raise keeps_changing(name)

    def nearest(
        self,
        gallery: Gallery,
        query: Vectors,
        k: int,
        filters: Filters,
        threshold: float | None,
        ranking: Ranking | None = None,
    ) -> list[Match]:
        """Among all that the gallery held when its row was read, less what has gone since."""
        if gallery.version is None:
            return []
        version, ranking = gallery.version, ranking or Ranking()
        with self.indexes.current(gallery, version) as index:
            hits = ranking.shortlist(index, query, k, filters)
        ranked = ranking.order(hits, query, k, partial(self._vectors, gallery, version))
        ids = [one.item_id for one in ranked]
        with self.db.read() as session:
            items = {
                item.id: item for item in session.scalars(select(GalleryItem).where(GalleryItem.id.in_(ids)))
            }
        self._require_held(gallery, version, set(ids) - items.keys())
        return [
            Match(
                **one._asdict(),
                **items[one.item_id].labels(),
                is_match=threshold is not None and one.score >= threshold,
            )
            for one in ranked
        ]

    def drop_stale_indexes(self) -> None:
        """Let go of removed vectors, which no search would find but an idle process would go on holding."""
        self.indexes.refresh()

    def _vectors(self, gallery: Gallery, version: int, ids: Ids) -> Vectors:
        with self.db.read() as session:
            found = self.reader.vectors(session, version, [GalleryItem.id.in_(ids.tolist())])
        self._require_held(gallery, version, np.setdiff1d(ids, found.ids).tolist())
        return found.vectors[np.searchsorted(found.ids, ids)]

    def _require_held(self, gallery: Gallery, version: int, gone: Collection[int]) -> None:
        """Where the index found items that the database has lost since, the search starts again."""
        if gone:
            with self.indexes.current(gallery, version) as index:
                index.remove(np.fromiter(gone, np.int64))
            raise OutdatedError
