"""Which galleries can follow a switch of version, and moving them."""

from collections.abc import Collection

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Select, delete, exists, func, select
from sqlalchemy.orm import Session

from reidloop_services.galleries.tables import Gallery, GalleryItem, GalleryVector
from reidloop_services.jobs.tables import ACTIVE, Stage
from reidloop_services.models.maps import routes_to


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
            session.execute(delete(GalleryVector).where(older, GalleryVector.item_id.in_(can_be_remade)))
        gallery.version = version
