"""Which galleries can follow a switch of version, and moving them."""

from sqlalchemy import ColumnElement, Select, delete, exists, func, select
from sqlalchemy.orm import Session, aliased

from reidloop_services.galleries.tables import Gallery, GalleryItem, GalleryVector
from reidloop_services.jobs.tables import ACTIVE, Stage


def incoming_versions(session: Session) -> set[int]:
    """Versions about to go live. Enrolment embeds for them too, or it could starve the switch."""
    publishing = select(Stage.details).where(Stage.name == "publish", Stage.state.in_(ACTIVE))
    return {details["incoming"] for details in session.scalars(publishing) if "incoming" in details}


def _lacks_vector(item: type[GalleryItem], version: int) -> ColumnElement[bool]:
    return ~exists().where(GalleryVector.item_id == item.id, GalleryVector.version == version).correlate(item)


def _movable(version: int) -> Select[Gallery]:
    """An item with neither an image nor a vector of that version keeps its whole gallery where it is."""
    item = aliased(GalleryItem)
    stuck = exists().where(
        item.gallery_id == Gallery.id, item.image_key.is_(None), _lacks_vector(item, version)
    )
    return select(Gallery).where(Gallery.version != version, ~stuck)


def backlog(version: int) -> Select[GalleryItem]:
    """The items to embed before the switch."""
    movable = _movable(version).with_only_columns(Gallery.id)
    return select(GalleryItem).where(GalleryItem.gallery_id.in_(movable), _lacks_vector(GalleryItem, version))


def count_backlog(session: Session, version: int) -> int:
    return session.scalars(backlog(version).with_only_columns(func.count(GalleryItem.id))).one()


def move_galleries(session: Session, version: int) -> None:
    """The backlog must be empty. The vectors being left are kept, so that a rollback is quick."""
    for gallery in session.scalars(_movable(version)).all():
        can_be_remade = select(GalleryItem.id).where(
            GalleryItem.gallery_id == gallery.id, GalleryItem.image_key.is_not(None)
        )
        older = GalleryVector.version.not_in([version, gallery.version])
        session.execute(delete(GalleryVector).where(older, GalleryVector.item_id.in_(can_be_remade)))
        gallery.version = version
