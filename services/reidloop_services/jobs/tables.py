"""The rows of jobs, their stages and their artifacts."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal

from sqlalchemy import ColumnElement, ForeignKey, String, UniqueConstraint, select
from sqlalchemy.orm import Mapped, mapped_column, relationship

from reidloop_services.core.db.base import Base, BigInt, Json, new_id, now
from reidloop_services.core.personal_data import PersonalData

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
StageState = Literal["queued", "running", "succeeded", "failed", "cancelled", "skipped"]
ACTIVE = ("queued", "running")
DONE = ("succeeded", "skipped")
UNLISTED = 0  # the number of the starter's job, which nobody asked for. Its diagnoses need one to name


class Job(Base):
    __tablename__ = "jobs"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    number: Mapped[BigInt] = mapped_column(unique=True)
    turn: Mapped[BigInt] = mapped_column(unique=True)  # its place in the queue; a retry goes to the back
    kind: Mapped[str]
    state: Mapped[JobState] = mapped_column(String, default="queued", index=True)
    domain_id: Mapped[str | None] = mapped_column(ForeignKey("domains.id", ondelete="SET NULL"), index=True)
    upload_id: Mapped[str | None] = mapped_column(ForeignKey("uploads.id", ondelete="SET NULL"), index=True)
    gallery_id: Mapped[str | None] = mapped_column(index=True)
    request: Mapped[Json]
    plan: Mapped[Json | None]  # what training fixed at its first attempt
    result: Mapped[Json | None]
    error: Mapped[Json | None]
    created_at: Mapped[datetime] = mapped_column(default=now)
    finished_at: Mapped[datetime | None]

    stages: Mapped[list["Stage"]] = relationship(
        order_by="(Stage.position, Stage.part)", back_populates="job", lazy="selectin"
    )

    @classmethod
    def of_galleries(cls, names: Collection[str]) -> ColumnElement[bool]:
        """By name, which a job keeps after its gallery is deleted."""
        name: ColumnElement[str] = cls.request["gallery"].as_string()
        return name.in_(names)

    @classmethod
    def on_upload(cls, upload_id: "str | Mapped[str]") -> ColumnElement[bool]:
        """Its own, or one that it has borrowed."""
        borrowers = select(BorrowedUpload.job_id).where(BorrowedUpload.upload_id == upload_id)
        return (cls.upload_id == upload_id) | cls.id.in_(borrowers.correlate_except(BorrowedUpload))

    def stage(self, name: str) -> "Stage":
        return next(stage for stage in self.stages if stage.name == name)

    @property
    def current_stage(self) -> "Stage":
        """Of a job that has not succeeded."""
        return next(stage for stage in self.stages if stage.state not in DONE)


class Stage(Base):
    __tablename__ = "stages"
    __table_args__ = (UniqueConstraint("job_id", "position", "part"),)

    id: Mapped[BigInt] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))
    position: Mapped[int]
    part: Mapped[int] = mapped_column(default=0, server_default="0")  # those of one position run side by side
    name: Mapped[str]
    queue: Mapped[str]
    lane: Mapped[str | None]  # jobs pass through the stages of one lane in turn
    state: Mapped[StageState] = mapped_column(String, default="queued", index=True)
    attempt: Mapped[int] = mapped_column(default=0)  # the fencing token; it only grows
    crashes: Mapped[int] = mapped_column(default=0)
    sent_at: Mapped[datetime | None]
    not_before: Mapped[datetime | None]
    lease_until: Mapped[datetime | None]
    progress: Mapped[float] = mapped_column(default=0.0)
    eta_seconds: Mapped[float | None]  # by the pace of its running attempt
    expected_seconds: Mapped[float | None]  # None until its forecast is made, and 0 if it gets none
    details: Mapped[Json] = mapped_column(default=dict)  # for people to read; no rule depends on it
    output: Mapped[Json | None]  # of the type that its Step declares
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    job: Mapped[Job] = relationship(back_populates="stages")


class BorrowedUpload(Base):
    """Another site's upload, which a job works on beside its own."""

    __tablename__ = "borrowed_uploads"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    upload_id: Mapped[str] = mapped_column(index=True)  # no foreign key: the job must learn that it went


class Artifact(Base):
    """An object that one stage leaves for a later one, or for its own next attempt."""

    __tablename__ = "artifacts"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    stage: Mapped[str]
    key: Mapped[str]


class Jobs(PersonalData):
    """The feature whose stage makes an artifact lists and erases it."""

    backed_up = (Job, Stage, BorrowedUpload)
    left_out = (Artifact,)  # raw footage, and work in progress
    objects = (Artifact.key,)
