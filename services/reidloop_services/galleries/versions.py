"""Keeping a gallery's vectors comparable with the live version, and moving galleries when that changes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel
from sqlalchemy import ColumnElement, Select, String, cast, delete, exists, func, select, true
from sqlalchemy.orm import Session

from reidloop_engine.search import FlatIndex
from reidloop_services.galleries.tables import VECTOR_TYPE, Gallery, GalleryItem, GalleryVector
from reidloop_services.jobs.tables import ACTIVE, Stage
from reidloop_services.models.maps import Maps, Route, routes_to

# A gallery's vectors, as a version compares them with a query. The originals stay as they are.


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


def _ranks(routes: Mapping[int, Route]) -> dict[int, int]:
    """Each map loses a little, so the vector that needs the fewest is the best, and then the newest."""
    best_first = sorted(routes, key=lambda maker: (len(routes[maker]), -maker))
    return {maker: rank for rank, maker in enumerate(best_first)}


# A gallery's tally says which versions made its vectors. Whatever adds or deletes a vector keeps it true.

Tally = Counter[frozenset[int]]  # of items, by the versions that they have vectors of


def count_vectors(session: Session, gallery: Gallery, chosen: ColumnElement[bool]) -> Tally:
    makers = (
        select(func.aggregate_strings(cast(GalleryVector.version, String), " ").label("versions"))
        .join_from(GalleryItem, GalleryVector)
        .where(GalleryItem.gallery_id == gallery.id, chosen)
        .group_by(GalleryVector.item_id)  # By the item's own id, SQLite would read the whole gallery.
        .subquery()
    )
    return _as_tally(session.execute(select(makers.c.versions, func.count()).group_by(makers.c.versions)))


def change_tally(gallery: Gallery, gone: Tally | None = None, added: Tally | None = None) -> None:
    tally = _as_tally(gallery.tally.items()) - Counter(gone) + Counter(added)
    gallery.tally = {" ".join(map(str, sorted(versions))): items for versions, items in tally.items()}


def count_by_maker(gallery: Gallery, routes: Mapping[int, Route]) -> Counter[int]:
    """How many of the vectors that `read_vectors` starts from each version made."""
    ranks, counts = _ranks(routes), Counter[int]()
    for versions, items in _as_tally(gallery.tally.items()).items():
        if usable := versions.intersection(ranks):
            counts[min(usable, key=ranks.__getitem__)] += items
    return counts


def _as_tally(counts: Iterable[Sequence[Any]]) -> Tally:
    tally: Tally = Counter()
    for versions, items in counts:
        tally[frozenset(map(int, versions.split()))] += items
    return tally


# Which galleries can follow a switch of version, and moving them.


class Switching(BaseModel):
    """The output of a stage that brings the galleries to a version."""

    incoming: int | None = None
    indexed: list[str] = []  # galleries, once each, or steady enrolment could put the switch off


def incoming_versions(session: Session) -> set[int]:
    """Versions about to go live. Enrolment embeds for them too, or it could starve the switch."""
    incoming = Stage.output["incoming"].as_integer()
    return set(session.scalars(select(incoming).where(Stage.state.in_(ACTIVE), incoming.is_not(None))))


def has_items_to_map(session: Session, version: int) -> bool:
    """Whether a gallery that this version searches holds an item without an image."""
    bare = exists().where(GalleryItem.gallery_id == Gallery.id, GalleryItem.image_key.is_(None))
    return session.scalar(select(Gallery.id).where(Gallery.version == version, bare).limit(1)) is not None


def _lacks_vector(versions: Collection[int]) -> ColumnElement[bool]:
    return ~exists().where(GalleryVector.item_id == GalleryItem.id, GalleryVector.version.in_(versions))


def moving_galleries(session: Session, version: int) -> list[Gallery]:
    """An item with no image, and no vector that a map brings there, keeps its whole gallery where it is."""
    reachable = routes_to(session, version).keys()

    def is_stuck(gallery: Gallery) -> bool:
        own = select(GalleryItem.id).where(GalleryItem.gallery_id == gallery.id)
        stuck = own.where(GalleryItem.image_key.is_(None), _lacks_vector(reachable))
        return session.scalar(stuck.limit(1)) is not None

    elsewhere = session.scalars(select(Gallery).where(Gallery.version != version)).all()
    return [gallery for gallery in elsewhere if gallery.version in reachable or not is_stuck(gallery)]


def backlog(version: int, galleries: Collection[Gallery] | None = None) -> Select[GalleryItem]:
    """The kept images that the version has yet to embed: in these galleries, or else in all."""
    items = select(GalleryItem).where(GalleryItem.image_key.is_not(None), _lacks_vector([version]))
    if galleries is None:
        return items
    return items.where(GalleryItem.gallery_id.in_([one.id for one in galleries if one.keep_images]))


def count_backlog(session: Session, version: int) -> int:
    due = backlog(version, moving_galleries(session, version))
    return session.scalars(due.with_only_columns(func.count(GalleryItem.id))).one()


def move_galleries(session: Session, version: int) -> None:
    """The backlog must be empty. The vectors being left are kept, so that a rollback is quick."""
    for gallery in moving_galleries(session, version):
        if gallery.keep_images:
            can_be_remade = select(GalleryItem.id).where(
                GalleryItem.gallery_id == gallery.id, GalleryItem.image_key.is_not(None)
            )
            older = GalleryVector.version.not_in([version, gallery.version])
            removal = delete(GalleryVector).where(older, GalleryVector.item_id.in_(can_be_remade))
            if session.connection().execute(removal).rowcount:
                gallery.tally = {}
                change_tally(gallery, added=count_vectors(session, gallery, true()))
        gallery.version = version
