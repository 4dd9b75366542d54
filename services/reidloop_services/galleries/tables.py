from datetime import datetime
from typing import Literal

from sqlalchemy import BigInteger, ForeignKey, Index, String, UniqueConstraint, false, text
from sqlalchemy.orm import Mapped, mapped_column

from reidloop_services.core.db.base import Base, BigInt, Json, new_id, now

VECTOR_TYPE = "<f4"
NO_TIME = text("captured_at IS NULL")
NO_JOB = ""

DriftReason = Literal["changed", "new"]


class Gallery(Base):
    __tablename__ = "galleries"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    number: Mapped[BigInt] = mapped_column(unique=True)
    name: Mapped[str] = mapped_column(unique=True)
    keep_images: Mapped[bool] = mapped_column(default=False)
    retention_days: Mapped[float | None]
    centre_cameras: Mapped[bool] = mapped_column(default=True, server_default=false())
    # Each item has a vector of this version, or one that maps to it. An empty gallery follows the live one.
    version: Mapped[int | None] = mapped_column(ForeignKey("versions.version"))
    last_item_id: Mapped[BigInt] = mapped_column(default=0)
    item_count: Mapped[BigInt] = mapped_column(default=0, server_default="0")
    # How many items have vectors of just these versions, as in {"3": 120, "3 4": 7}.
    tally: Mapped[Json] = mapped_column(default=dict, server_default="{}")
    removals: Mapped[BigInt] = mapped_column(default=0)  # relabellings too; cached indexes follow it
    created_at: Mapped[datetime] = mapped_column(default=now)
    group_people: Mapped[bool] = mapped_column(default=False, server_default=false())
    regroupings: Mapped[BigInt] = mapped_column(default=0, server_default="0")  # rounds of grouping
    recording_url: Mapped[str | None]  # a template for links to the user's recorder, which is never called


class GalleryItem(Base):
    __tablename__ = "gallery_items"
    __table_args__ = (
        Index(None, "gallery_id", "id"),
        Index(None, "gallery_id", "created_at"),
        Index(None, "gallery_id", "person_id", "id"),
        Index(None, "gallery_id", "camera", "id"),
        Index("items_by_camera", "gallery_id", "camera", "person_id"),
        Index("items_without_time", "gallery_id", sqlite_where=NO_TIME, postgresql_where=NO_TIME),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[BigInt] = mapped_column(primary_key=True)
    gallery_id: Mapped[str] = mapped_column(ForeignKey("galleries.id", ondelete="CASCADE"))
    person_id: Mapped[str | None]
    camera: Mapped[str | None]
    captured_at: Mapped[datetime | None]  # of a track, its first time
    captured_until: Mapped[datetime | None]  # a track's last time
    track_id: Mapped[str | None]  # the tracker's own, which need not be unique
    user_metadata: Mapped[Json | None] = mapped_column("metadata")  # SQLAlchemy keeps that name for itself
    is_renamed: Mapped[bool | None]  # so a backup may hold it under another person id
    image_key: Mapped[str | None]
    request_id: Mapped[BigInt | None]  # the KeyedRequest that brought it, which may have expired
    created_at: Mapped[datetime] = mapped_column(default=now)

    def labels(self) -> Json:
        """What the user said about it, by the names that replies use."""
        return {
            "person_id": self.person_id,
            "camera": self.camera,
            "captured_at": self.captured_at,
            "captured_until": self.captured_until,
            "track_id": self.track_id,
            "metadata": self.user_metadata,
        }


class GalleryVector(Base):
    __tablename__ = "gallery_vectors"

    item_id: Mapped[BigInt] = mapped_column(
        ForeignKey("gallery_items.id", ondelete="CASCADE"), primary_key=True
    )
    version: Mapped[int] = mapped_column(ForeignKey("versions.version"), primary_key=True)
    vector: Mapped[bytes]  # VECTOR_TYPE, of unit length


class ImportedItem(Base):
    """What an item was imported from, so that a later import knows it. The row goes with the item."""

    __tablename__ = "imported_items"

    item_id: Mapped[BigInt] = mapped_column(
        ForeignKey("gallery_items.id", ondelete="CASCADE"), primary_key=True, autoincrement=False
    )
    job_number: Mapped[BigInt]
    image_digest: Mapped[bytes] = mapped_column(index=True)  # of its gallery's id and its first image
    item_digest: Mapped[bytes]  # of all its images, and the labels that they came with


class Removal(Base):
    """What one transaction removed or relabelled, kept for a while so that indexes can follow it."""

    __tablename__ = "gallery_removals"

    gallery_id: Mapped[str] = mapped_column(ForeignKey("galleries.id", ondelete="CASCADE"), primary_key=True)
    number: Mapped[BigInt] = mapped_column(primary_key=True)  # the gallery's `removals` after it
    item_ids: Mapped[list[int]]
    relabelled: Mapped[list[int]] = mapped_column(default=list, server_default="[]")
    created_at: Mapped[datetime] = mapped_column(default=now)


class StoredSegment(Base):
    """Part of an index: all items after those of the segment before it, up to `last_item_id`."""

    __tablename__ = "index_segments"
    __table_args__ = (UniqueConstraint("gallery_id", "version", "last_item_id"),)

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    gallery_id: Mapped[str] = mapped_column(ForeignKey("galleries.id", ondelete="CASCADE"))
    version: Mapped[int] = mapped_column(ForeignKey("versions.version"))
    last_item_id: Mapped[BigInt]
    built_from: Mapped[int]  # items
    item_count: Mapped[int]  # how many of them the gallery still has
    to_wipe: Mapped[list[int]]  # removed items that the object still holds
    to_relabel: Mapped[list[int]] = mapped_column(default=list, server_default="[]")  # stale in the object
    key: Mapped[str | None]  # None once the object is found lost or damaged
    size: Mapped[BigInt]
    checksum: Mapped[int] = mapped_column(BigInteger)  # CRC-32
    written_at: Mapped[datetime] = mapped_column(default=now)


class CameraWatch(Base):
    """Whether a camera has drifted since it began, or since an update learned it. It holds no vector."""

    __tablename__ = "camera_watches"

    gallery_id: Mapped[str] = mapped_column(ForeignKey("galleries.id", ondelete="CASCADE"), primary_key=True)
    camera: Mapped[str] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(primary_key=True)  # the update that learned it, or NO_JOB
    first_seen_at: Mapped[datetime]
    baseline_item_id: Mapped[BigInt | None]  # the baseline's last; with None it is the oldest items
    checked_item_id: Mapped[BigInt]
    drift: Mapped[float | None]
    reason: Mapped[DriftReason | None] = mapped_column(String)
    since: Mapped[datetime | None]  # the hour in which the items that showed a change begin
    hours: Mapped[list[int] | None]  # of the day, at which they showed it

    @property
    def is_drifted(self) -> bool | None:
        return self.reason is not None or (None if self.drift is None else False)


class LearnedCameras(Base):
    """The names of the cameras in an update's training images. Earlier releases did not note them."""

    __tablename__ = "learned_cameras"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    cameras: Mapped[list[str]]


class ApiProcess(Base):
    """A process that may hold indexes in memory, and the last roll call that it was asked and answered."""

    __tablename__ = "api_processes"

    id: Mapped[str] = mapped_column(primary_key=True)
    asked: Mapped[BigInt] = mapped_column(default=0)
    answered: Mapped[BigInt] = mapped_column(default=0)
    seen_at: Mapped[datetime]
