"""Searching a gallery. The database is the truth; each process keeps an index that follows it."""

from collections.abc import Collection
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from time import monotonic

import numpy as np
from sqlalchemy import ColumnElement, select

from reidloop_engine.index import Ids, Vectors
from reidloop_engine.index.labels import Filter, listed
from reidloop_engine.index.ranking import Ranked, Ranking
from reidloop_engine.matching.profiled_index import ProfiledIndex
from reidloop_services.errors import InvalidError
from reidloop_services.galleries.index.cache import IndexCache
from reidloop_services.galleries.index.reading import ItemReader, OutdatedError
from reidloop_services.galleries.matching import Rates, verdict_for
from reidloop_services.galleries.queries import Query, query_vector, stored_camera
from reidloop_services.galleries.schemas import Match, SearchResult
from reidloop_services.galleries.service import MAX_TRIES, find_gallery, keeps_changing, version_for
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.models.serving import ModelServer
from reidloop_services.models.tables import Version
from reidloop_services.names import as_stored, require_ids

MAX_K = 1000
MAX_FILTER_IDS = 100  # each is a pass over a gallery's labels
MEASURING_SHARE = 0.25  # of a search's deadline, for measuring strangers; later searches go on from there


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
        false_alarm_rate: float | None = None,
        query_camera: str | None = None,
    ) -> SearchResult:
        rates, ranking = Rates(false_match_rate, false_alarm_rate), ranking or Ranking()
        camera = as_stored(query_camera or "")
        require_ids(camera)
        queries: dict[int, Vectors] = {}  # by version
        for _ in range(MAX_TRIES):
            with self.db.read() as session:
                gallery = find_gallery(session, name)
                version = version_for(session, gallery)
                seen_by = camera or (stored_camera(session, query) if gallery.centre_cameras else None)
            # No connection is held while the network runs, so a switch meanwhile may mean embedding again.
            with suppress(OutdatedError):
                if version.version not in queries:
                    queries[version.version] = query_vector(self.models, self.reader, gallery, version, query)
                return self._answer(
                    gallery, version, queries[version.version], seen_by, k, filters, ranking, rates
                )
        raise keeps_changing(name)

    def _answer(
        self,
        gallery: Gallery,
        version: Version,
        query: Vectors,
        camera: str | None,
        k: int,
        filters: Filters,
        ranking: Ranking,
        rates: Rates,
    ) -> SearchResult:
        """Among all that the gallery held when its row was read, less what has gone since."""
        # Counted from before the wait for the index, so that searches in a queue do not each take that long.
        until = monotonic() + MEASURING_SHARE * self.models.context.settings.search_seconds
        held = (
            self.indexes.current(gallery, version.version)
            if gallery.version is not None
            else nullcontext(ProfiledIndex())
        )
        with held as index:
            profile = index.profile(gallery.centre_cameras)
            searched, query = profile.searched(index), profile.query(query, camera)
            verdict = verdict_for(version, index, profile, query, filters, rates, until)
            hits, centred = ranking.shortlist(searched, query, k, filters), profile.centring is not None
            shortlisted = searched.read(hits.ids) if centred and ranking.rerank and len(hits.ids) else None

        def vectors_of(ids: Ids) -> Vectors:
            return shortlisted.vectors if shortlisted else self._vectors(gallery, version.version, ids)

        ranked = ranking.order(hits, query, k, vectors_of)
        matches = self._matches(gallery, version.version, ranked, verdict.threshold)
        return SearchResult(**dict(verdict), model_version=version.version, centred=centred, matches=matches)

    def _matches(
        self, gallery: Gallery, version: int, ranked: list[Ranked], threshold: float | None
    ) -> list[Match]:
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
