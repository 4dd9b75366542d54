"""Searching a gallery. The database is the truth; each process keeps an index that follows it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from time import monotonic

import numpy as np
from sqlalchemy import ColumnElement, SQLColumnExpression, bindparam, func, select
from sqlalchemy.orm import Session

from reidloop_engine.search import Ids, Vectors, track_vector, unit_rows
from reidloop_engine.search.centring import Centring
from reidloop_engine.search.flat import CAMERA, Filter, digest_of, listed
from reidloop_engine.search.index import WIDENING, Hits
from reidloop_engine.search.profile import ProfiledIndex
from reidloop_engine.search.ranking import Ranked, Ranking
from reidloop_services.core.context import Context
from reidloop_services.core.errors import InvalidError, NotFoundError, UnavailableError
from reidloop_services.core.names import as_stored, require_ids
from reidloop_services.galleries.index.cache import IndexCache
from reidloop_services.galleries.index.segments import ItemReader, OutdatedError
from reidloop_services.galleries.schemas import Labels, Match, SearchResult, recording_link
from reidloop_services.galleries.service import MAX_TRIES, find_to_search, keeps_changing
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.galleries.thresholds import (
    COPY,
    FOR_GROUPING,
    FOR_SEARCH,
    Rates,
    Searched,
    threshold_for,
)
from reidloop_services.galleries.vectors import GivenVector, as_unit_vectors, find_maker
from reidloop_services.models.maps import Route
from reidloop_services.models.schemas import Photo
from reidloop_services.models.serving import ModelServer
from reidloop_services.models.tables import Version

MAX_K = 1000
MAX_FILTER_IDS = 100  # each is a pass over a gallery's labels
MEASURING_SHARE = 0.25  # of a search's deadline, for measuring strangers; later searches go on from there
MOST_REGROUPED = 50_000  # the nearest items among which a search looks for `k` grouped people
LAST_TIME = func.coalesce(GalleryItem.captured_until, GalleryItem.captured_at)
LABELLED = select(
    GalleryItem.id.label("item_id"),
    *(GalleryItem.__table__.c[name] for name in Labels.model_fields),
).where(GalleryItem.id.in_(bindparam("ids")))
# Gives the key of each item's grouped person: their person id if they have one, or else their number.
PeopleOf = Callable[[Session, Sequence[int]], Mapping[int, str | int]]


# What a search starts from: photos, a vector or a stored item.


@dataclass(frozen=True)
class VectorQuery:
    vector: GivenVector
    model_version: int


@dataclass(frozen=True)
class ItemQuery:
    item_id: int


Query = Sequence[Photo] | VectorQuery | ItemQuery  # several photos are one person's track


def query_vector(
    models: ModelServer, reader: ItemReader, gallery: Gallery, version: Version, query: Query
) -> Vectors:
    """Of unit length, in the version's embedding. Raises OutdatedError."""
    if isinstance(query, VectorQuery):
        maker = version
        route: Route = ()
        if query.model_version != version.version:
            with models.context.db.read() as session:
                maker, route = find_maker(session, query.model_version, version)
        given = as_unit_vectors([query.vector], maker, lambda _: "The vector")
        return reader.maps.follow(route, given).reshape(-1)
    if isinstance(query, ItemQuery):
        with models.context.db.read() as session:
            item = session.get(GalleryItem, query.item_id)
            if item is None or item.gallery_id != gallery.id:
                raise no_such_item(gallery.name, query.item_id)
            found = reader.vectors(session, version.version, [GalleryItem.id == item.id])
        if not len(found.ids):
            raise OutdatedError
        return found.vectors.reshape(-1)
    return track_vector(models.embed(version, query))


def stored_camera(context: Context, query: Query) -> str | None:
    items = context.db.ask(LABELLED, ids=[query.item_id]) if isinstance(query, ItemQuery) else ()
    return items[0].camera if items else None


def no_such_item(name: str, item_id: int) -> NotFoundError:
    detail = f"The gallery {name!r} holds no item {item_id}. It may have been erased, or have expired."
    return NotFoundError("item_not_found", detail)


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
        return [*conditions, *self.during(GalleryItem.captured_at, LAST_TIME)]

    def during(
        self, first: SQLColumnExpression[datetime | None], last: SQLColumnExpression[datetime | None]
    ) -> list[ColumnElement[bool]]:
        """The rule of `admits` for a range of time, on the columns of a first and a last time."""
        return [
            *([last >= self.captured_after] if self.captured_after else []),
            *([first < self.captured_before] if self.captured_before else []),
        ]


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
        rates: Rates = FOR_SEARCH,
        query_camera: str | None = None,
        people_of: PeopleOf | None = None,
    ) -> SearchResult:
        ranking = ranking or Ranking()
        camera = as_stored(query_camera or "")
        require_ids(camera)
        queries: dict[int, Vectors] = {}  # by version
        for _ in range(MAX_TRIES):
            gallery, version = find_to_search(self.models.context, name)
            seen_by = camera or (
                stored_camera(self.models.context, query) if gallery.centre_cameras else None
            )
            # No connection is held while the network runs, so a switch meanwhile may mean embedding again.
            with suppress(OutdatedError):
                if version.version not in queries:
                    queries[version.version] = query_vector(self.models, self.reader, gallery, version, query)
                grouping = people_of if gallery.group_people and ranking.group_by_person else None
                return self._answer(
                    gallery, version, queries[version.version], seen_by, k, filters, ranking, rates, grouping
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
        people_of: PeopleOf | None,
    ) -> SearchResult:
        """Among all that the gallery held when its row was read, less what has gone since."""
        began, seconds = monotonic(), self.models.context.settings.search_seconds
        until = began + MEASURING_SHARE * seconds
        held = (
            self.indexes.current(gallery, version.version)
            if gallery.version is not None
            else nullcontext(ProfiledIndex())
        )
        with held as index:
            timeless = index.count_timeless(Filter(filters.person_id, filters.camera))
        alike = threshold_for(version, FOR_GROUPING).threshold
        try:
            profile = index.profile(gallery.centre_cameras, alike, began + seconds)
        except TimeoutError:
            detail = f"The gallery {gallery.name!r} is still being measured. Try again shortly."
            raise UnavailableError("unavailable", detail) from None
        centring = profile.centring(index)

        def shortlist(query: Vectors, k: int) -> Hits:
            with index.lock:
                return ranking.shortlist(centring.view(index) if centring else index, query, k, filters)

        plain, query = query, centring.query(query, digest_of(camera)) if centring else query
        hits = shortlist(query, k)
        if centring and not camera and (own := _as_enrolled(index, centring, plain, hits)) is not None:
            query, hits = own, shortlist(own, k)
        if people_of:
            hits = ranking.narrow(self._regrouped(hits, k, partial(shortlist, query), people_of), k)

        def vectors_of(ids: Ids) -> Vectors:
            if not centring:
                return self._vectors(gallery, version.version, ids)
            with index.lock:
                items = centring.view(index).read_held(ids)
            if items is None or len(items.ids) < len(ids):
                raise OutdatedError
            return items.vectors

        ranked = ranking.order(hits, query, k, vectors_of)
        verdict = threshold_for(version, rates, Searched(index, profile, query, filters, until))
        return SearchResult(
            **vars(verdict),
            model_version=version.version,
            centred=centring is not None,
            items_without_time=timeless,
            matches=self._matches(gallery, version.version, ranked, verdict.threshold),
        )

    def _regrouped(self, hits: Hits, k: int, shortlist: Callable[[int], Hits], people_of: PeopleOf) -> Hits:
        """Gives the hits their grouped people, and takes more hits until they show `k` of those."""
        known: dict[int, int] = {}
        reach = k
        while True:
            ids = hits.ids.tolist()
            with self.db.read() as session:
                found = people_of(session, [one for one in ids if one not in known])
            known |= {item: digest_of(key) if isinstance(key, str) else key for item, key in found.items()}
            people = [known.get(item, given) for item, given in zip(ids, hits.people.tolist(), strict=True)]
            hits = hits._replace(people=np.array(people, np.int64))
            if len(hits.first_of_each_person()) >= k or len(ids) < reach or reach == MOST_REGROUPED:
                return hits
            reach = min(WIDENING * reach, MOST_REGROUPED)
            hits = shortlist(reach)

    def _matches(self, gallery: Gallery, version: int, ranked: list[Ranked], threshold: float) -> list[Match]:
        ids = [one.item_id for one in ranked]
        items = {row[0]: row._asdict() for row in self.db.ask(LABELLED, ids=ids)}
        self._require_held(gallery, version, set(ids) - items.keys())
        return [
            Match(
                **items[one.item_id],
                score=one.score,
                rerank_score=one.rerank_score,
                is_match=one.score >= threshold,
                url=recording_link(gallery.recording_url, items[one.item_id]),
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


def _as_enrolled(index: ProfiledIndex, centring: Centring, query: Vectors, hits: Hits) -> Vectors | None:
    """A copy of the best item is centred as that item is, so a wrong guess of its camera cannot lose it."""
    with index.lock:
        best = index.read_held(hits.ids[:1])
    if best is None or hits.scores[0] >= COPY or unit_rows(best.vectors[0]) @ query < COPY:
        return None
    return centring(query[None], best.labels[CAMERA]).reshape(-1)


def with_crops(context: Context, item_ids: Collection[int]) -> set[int]:
    kept = select(GalleryItem.id).where(GalleryItem.id.in_(item_ids), GalleryItem.image_key.is_not(None))
    with context.db.read() as session:
        return set(session.scalars(kept))
