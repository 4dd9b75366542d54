"""The rows of a gallery's people."""

from datetime import datetime

from sqlalchemy import ColumnElement, ForeignKey, Index, func
from sqlalchemy.orm import Mapped, mapped_column

from reidloop_services.core.db.base import Base, BigInt
from reidloop_services.galleries.tables import GalleryItem

SEEN_AT: ColumnElement[datetime] = func.coalesce(GalleryItem.captured_at, GalleryItem.created_at)
SEEN_UNTIL: ColumnElement[datetime] = func.coalesce(GalleryItem.captured_until, SEEN_AT)


class Person(Base):
    __tablename__ = "people"
    __table_args__ = (Index(None, "gallery_id", "id"), {"sqlite_autoincrement": True})

    id: Mapped[BigInt] = mapped_column(primary_key=True)
    gallery_id: Mapped[str] = mapped_column(ForeignKey("galleries.id", ondelete="CASCADE"))
    # Once that item goes the person may be empty, and so the sweeper finds those without reading the others.
    last_item_id: Mapped[BigInt | None] = mapped_column(
        ForeignKey("gallery_items.id", ondelete="SET NULL"), index=True
    )
    edited: Mapped[bool] = mapped_column(default=False)


class Sighting(Base):
    """Whom an item shows. An item that has none waits to be grouped."""

    __tablename__ = "sightings"
    __table_args__ = (
        Index(None, "gallery_id", "item_id"),
        Index(None, "gallery_id", "version"),
        Index(None, "gallery_id", "seen_until", "seen_at", "person"),
        Index(None, "person", "seen_at", "item_id"),
    )

    item_id: Mapped[BigInt] = mapped_column(
        ForeignKey("gallery_items.id", ondelete="CASCADE"), primary_key=True
    )
    gallery_id: Mapped[str]
    person: Mapped[BigInt] = mapped_column(ForeignKey("people.id", ondelete="CASCADE"))
    seen_at: Mapped[datetime]  # the item's times, or else that of its enrolment
    seen_until: Mapped[datetime]
    version: Mapped[int]  # that grouped it; another takes it from its person only in a regrouping


class GroupingPass(Base):
    """How far a gallery is grouped. A pass takes the items between these two ids, in the order of time."""

    __tablename__ = "grouping_passes"

    gallery_id: Mapped[str] = mapped_column(ForeignKey("galleries.id", ondelete="CASCADE"), primary_key=True)
    after_item_id: Mapped[BigInt]  # no item up to this one waits
    last_item_id: Mapped[BigInt]
    # Outdated items up to this one are grouped again.
    regroup_until_id: Mapped[BigInt] = mapped_column(default=0, server_default="0")


class FormerId(Base):
    """The id of a person who was merged into another. It leads to that one."""

    __tablename__ = "former_ids"

    id: Mapped[BigInt] = mapped_column(primary_key=True, autoincrement=False)
    person: Mapped[BigInt] = mapped_column(ForeignKey("people.id", ondelete="CASCADE"), index=True)


class Separation(Base):
    """An operator has told these two apart. It is stored both ways round."""

    __tablename__ = "separations"

    person: Mapped[BigInt] = mapped_column(ForeignKey("people.id", ondelete="CASCADE"), primary_key=True)
    other: Mapped[BigInt] = mapped_column(
        ForeignKey("people.id", ondelete="CASCADE"), primary_key=True, index=True
    )
