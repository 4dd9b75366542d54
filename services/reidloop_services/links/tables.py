from typing import Literal

from sqlalchemy import ForeignKey, ForeignKeyConstraint, String
from sqlalchemy.orm import Mapped, mapped_column

from reidloop_services.db.base import Base

Answer = Literal["same", "different", "unsure"]


class Link(Base):
    """Two tracks that the model took for one person. The row lasts as long as the artifact with its crops."""

    __tablename__ = "links"
    __table_args__ = (
        ForeignKeyConstraint(
            ["job_id", "artifact"], ["artifacts.job_id", "artifacts.name"], ondelete="CASCADE"
        ),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)  # a job's links are in random order by it
    upload_id: Mapped[str] = mapped_column(ForeignKey("uploads.id", ondelete="CASCADE"), index=True)
    job_id: Mapped[str] = mapped_column(index=True)
    artifact: Mapped[str]
    first_track: Mapped[str]
    second_track: Mapped[str]
    similarity: Mapped[float]
    cameras: Mapped[list[str]]  # of the two tracks
    crops: Mapped[list[int]]  # how many each has in the artifact


class LinkAnswer(Base):
    """It outlives its link, to bind each later linking of the upload."""

    __tablename__ = "link_answers"

    upload_id: Mapped[str] = mapped_column(ForeignKey("uploads.id", ondelete="CASCADE"), primary_key=True)
    first_track: Mapped[str] = mapped_column(primary_key=True)
    second_track: Mapped[str] = mapped_column(primary_key=True)
    answer: Mapped[Answer] = mapped_column(String)
