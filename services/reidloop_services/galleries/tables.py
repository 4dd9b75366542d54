from datetime import datetime

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from reidloop_services.db.base import Base, new_id, now

VECTOR_TYPE = "<f4"


class Gallery(Base):
    __tablename__ = "galleries"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    number: Mapped[int] = mapped_column(unique=True)
    name: Mapped[str] = mapped_column(unique=True)
    keep_images: Mapped[bool] = mapped_column(default=False)
    retention_days: Mapped[float | None]
    # Every item has a vector of this version. An empty gallery has none, and follows the live one.
    version: Mapped[int | None] = mapped_column(ForeignKey("versions.version"))
    last_item_id: Mapped[int] = mapped_column(default=0)
    removals: Mapped[int] = mapped_column(default=0)  # a change tells every cached index to reload
    created_at: Mapped[datetime] = mapped_column(default=now)


class GalleryItem(Base):
    __tablename__ = "gallery_items"
    __table_args__ = (
        Index(None, "gallery_id", "id"),
        Index(None, "gallery_id", "created_at"),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    gallery_id: Mapped[str] = mapped_column(ForeignKey("galleries.id", ondelete="CASCADE"))
    person_id: Mapped[str | None]
    camera: Mapped[str | None]
    captured_at: Mapped[datetime | None]
    image_key: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=now)


class GalleryVector(Base):
    __tablename__ = "gallery_vectors"

    item_id: Mapped[int] = mapped_column(ForeignKey("gallery_items.id", ondelete="CASCADE"), primary_key=True)
    version: Mapped[int] = mapped_column(ForeignKey("versions.version"), primary_key=True)
    vector: Mapped[bytes]  # VECTOR_TYPE, of unit length
