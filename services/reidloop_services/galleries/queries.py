"""What a search starts from: photos, a vector or a stored item."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy.orm import Session

from reidloop_engine.search import Vectors, track_vector
from reidloop_services.errors import NotFoundError
from reidloop_services.galleries.given_vectors import GivenVector, as_unit_vectors, find_maker
from reidloop_services.galleries.index.reading import ItemReader, OutdatedError
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.models.photos import Photo
from reidloop_services.models.serving import ModelServer
from reidloop_services.models.tables import Version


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


def stored_camera(session: Session, query: Query) -> str | None:
    item = session.get(GalleryItem, query.item_id) if isinstance(query, ItemQuery) else None
    return item.camera if item else None


def no_such_item(name: str, item_id: int) -> NotFoundError:
    detail = f"The gallery {name!r} holds no item {item_id}. It may have been erased, or have expired."
    return NotFoundError("item_not_found", detail)
