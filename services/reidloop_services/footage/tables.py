from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from reidloop_services.db.base import Base, Json, new_id


class Video(Base):
    """Or a sequence of frames. The row lasts as long as the upload, for the report of each later ingest."""

    __tablename__ = "videos"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    upload_id: Mapped[str] = mapped_column(ForeignKey("uploads.id", ondelete="CASCADE"), index=True)
    number: Mapped[int]
    path: Mapped[str]  # in the upload
    has_boxes: Mapped[bool]  # a MOT file came with it, so it needs no detector
    key: Mapped[str | None]  # None once it is cut
    crops_key: Mapped[str | None]  # from then until ingest has joined them to the archive
    findings: Mapped[Json | None]
