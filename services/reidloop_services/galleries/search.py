"""Searching a gallery. The database is the truth; each process keeps an index that follows it."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from sqlalchemy import ColumnElement

from reidloop_engine.index import Vectors, track_vector
from reidloop_engine.index.gallery import Hits
from reidloop_engine.index.labels import Filter
from reidloop_engine.index.reranking import DEPTH, k_reciprocal
from reidloop_services.galleries.index.cache import CACHED_GALLERIES as CACHED_GALLERIES  # a released name
from reidloop_services.galleries.index.cache import IndexCache
from reidloop_services.galleries.index.reading import LABELS, ItemReader, OutdatedError
from reidloop_services.galleries.schemas import Match, SearchResult
from reidloop_services.galleries.service import find_gallery, version_for
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.models.serving import ModelServer, Photo
from reidloop_services.models.thresholds import threshold_for
from reidloop_services.names import require_ids

MAX_K = 1000


class Filters(Filter):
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


@dataclass(frozen=True)
class Ranking:
    group_by_person: bool = False
    rerank: bool = False


class Searcher:
    def __init__(self, models: ModelServer) -> None:
        self.models, self.db = models, models.context.db
        self._reader = ItemReader(models.context)
        self.indexes = IndexCache(self._reader)

    def search(
        self,
        name: str,
        photos: Sequence[Photo],
        k: int,
        filters: Filters,
        ranking: Ranking | None = None,
        false_match_rate: float | None = None,
    ) -> SearchResult:
        """Several photos are one person's track."""
        require_ids(filters.person_id, filters.camera)
        queries: dict[int, Vectors] = {}  # by version
        while True:
            with self.db.read() as session:
                gallery = find_gallery(session, name)
                version = version_for(session, gallery)
            calibrated = threshold_for(version, false_match_rate)
            threshold = calibrated.threshold if calibrated else None
            if version.version not in queries:
                queries[version.version] = track_vector(self.models.embed(version, photos))
            # No connection is held while the network runs, so a switch meanwhile may mean embedding again.
            with suppress(OutdatedError):
                matches = self.nearest(gallery, queries[version.version], k, filters, threshold, ranking)
                return SearchResult(
                    model_version=version.version,
                    threshold=threshold,
                    false_match_rate=calibrated.false_match_rate if calibrated else None,
                    calibrated=calibrated is not None,
                    matches=matches,
                )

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
        ranking = ranking or Ranking()
        depth = max(k, DEPTH) if ranking.rerank else k
        with self.indexes.current(gallery, gallery.version) as index:
            hits = index.search(query, depth, filters, people=k if ranking.group_by_person else 0)
        if ranking.group_by_person:
            hits = hits.at(np.union1d(np.arange(len(hits.ids))[:depth], hits.first_of_each_person()[:k]))
        reranked: dict[int, float] = {}
        if ranking.rerank and len(hits.ids):
            hits, reranked = self._reranked(gallery, gallery.version, query, hits)
        if ranking.group_by_person:
            hits = hits.at(hits.first_of_each_person())
        scores = dict(zip(hits.ids[:k].tolist(), hits.scores[:k].clip(-1, 1).tolist(), strict=True))

        with self.db.read() as session:
            items = {item.id: item for item in session.execute(LABELS.where(GalleryItem.id.in_(scores)))}
        self._require_held(gallery, gallery.version, scores.keys() - items.keys())
        return [
            Match(
                item_id=item_id,
                person_id=items[item_id].person_id,
                camera=items[item_id].camera,
                captured_at=items[item_id].captured_at,
                score=score,
                is_match=threshold is not None and score >= threshold,
                rerank_score=reranked.get(item_id),
            )
            for item_id, score in scores.items()
        ]

    def drop_stale_indexes(self) -> None:
        """Let go of removed vectors, which no search would find but an idle process would go on holding."""
        self.indexes.refresh()

    def _reranked(
        self, gallery: Gallery, version: int, query: Vectors, hits: Hits
    ) -> tuple[Hits, dict[int, float]]:
        with self.db.read() as session:
            found = self._reader.vectors(session, version, [GalleryItem.id.in_(hits.ids.tolist())])
        self._require_held(gallery, version, np.setdiff1d(hits.ids, found.ids).tolist())
        scores = k_reciprocal(query, found.vectors[np.searchsorted(found.ids, hits.ids)])
        by_id = dict(zip(hits.ids.tolist(), scores.tolist(), strict=True))
        return hits.at(np.argsort(-scores, kind="stable")), by_id

    def _require_held(self, gallery: Gallery, version: int, gone: Collection[int]) -> None:
        """Where the index found items that the database has lost since, the search starts again."""
        if gone:
            with self.indexes.current(gallery, version) as index:
                index.remove(np.fromiter(gone, np.int64))
            raise OutdatedError
