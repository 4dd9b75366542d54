"""A gallery's vectors, as a version compares them with a query. The originals stay as they are."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from sqlalchemy import ColumnElement, case, func, select
from sqlalchemy.orm import Session

from reidloop_engine.search import FlatIndex
from reidloop_services.galleries.tables import VECTOR_TYPE, GalleryItem, GalleryVector
from reidloop_services.models.maps import Maps, Route, routes_to


def read_vectors(
    maps: Maps,
    session: Session,
    version: int,
    conditions: Sequence[ColumnElement[bool]],
    limit: int | None = None,
) -> FlatIndex:
    """Of the first items by id that meet the conditions. A score is the inner product with a query."""
    routes = routes_to(session, version)
    items = select(GalleryItem.id).where(*conditions).order_by(GalleryItem.id).limit(limit).subquery()
    rows = session.execute(
        select(GalleryVector.item_id, GalleryVector.version, GalleryVector.vector)
        .join(items, items.c.id == GalleryVector.item_id)
        .where(GalleryVector.version.in_(routes))
    )
    chosen: dict[int, tuple[int, bytes]] = {}
    ranks = _ranks(routes)
    for item_id, made_by, vector in sorted(rows, key=lambda row: (row[0], ranks[row[1]])):
        chosen.setdefault(item_id, (made_by, vector))
    places = defaultdict(list)
    for place, (made_by, _) in enumerate(stored := list(chosen.values())):
        places[made_by].append(place)
    vectors = np.empty((0, 0), np.float32)
    for made_by, own in places.items():
        originals = np.frombuffer(b"".join(stored[place][1] for place in own), VECTOR_TYPE)
        mapped = maps.follow(routes[made_by], originals.reshape(len(own), -1))
        if not vectors.size:
            vectors = np.empty((len(stored), mapped.shape[1]), np.float32)
        vectors[own] = mapped
    return FlatIndex(np.fromiter(chosen, np.int64), vectors)


def count_by_maker(session: Session, gallery_id: str, routes: Mapping[int, Route]) -> dict[int, int]:
    """How many of the vectors that `read_vectors` starts from each version made."""
    ranks = _ranks(routes)
    best = (
        select(func.min(case(ranks, value=GalleryVector.version)).label("rank"))
        .join_from(GalleryItem, GalleryVector)
        .where(GalleryItem.gallery_id == gallery_id, GalleryVector.version.in_(routes))
        .group_by(GalleryItem.id)
        .subquery()
    )
    counts = dict(session.execute(select(best.c.rank, func.count()).group_by(best.c.rank)).all())
    return {maker: counts[rank] for maker, rank in ranks.items() if rank in counts}


def _ranks(routes: Mapping[int, Route]) -> dict[int, int]:
    """Each map loses a little, so the vector that needs the fewest is the best, and then the newest."""
    best_first = sorted(routes, key=lambda maker: (len(routes[maker]), -maker))
    return {maker: rank for rank, maker in enumerate(best_first)}
