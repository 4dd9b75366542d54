"""The rows of sites, and of their uploads, evaluation sets, memories and links."""

from datetime import datetime
from typing import Literal

from sqlalchemy import JSON, ForeignKey, ForeignKeyConstraint, String, UniqueConstraint, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from reidloop_engine.linking.site import Reason
from reidloop_services.core.db.base import Base, BigInt, Json, new_id, now
from reidloop_services.core.storage import keys

ScoreKind = Literal["labelled", "label-free"]  # by person ids, or by held-out tracks

Answer = Literal["same", "different", "unsure"]


class Domain(Base):
    __tablename__ = "domains"

    id: Mapped[str] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(unique=True)
    name: Mapped[str] = mapped_column(unique=True)
    keep_evaluation_set: Mapped[bool]
    evaluation_retention_days: Mapped[float | None]  # with no choice, each set has its default
    evaluation_deadline_removed: Mapped[bool] = mapped_column(default=False, server_default=false())
    created_at: Mapped[datetime] = mapped_column(default=now)

    uploads: Mapped[list["Upload"]] = relationship(order_by="Upload.created_at", viewonly=True)
    evaluation_sets: Mapped[list["EvaluationSet"]] = relationship(viewonly=True)

    @property
    def stored_sets(self) -> list["EvaluationSet"]:
        """Its present set and the deleted ones, without what was held out to judge one update."""
        return [found for found in self.evaluation_sets if not found.is_new_footage]

    @property
    def evaluation_images(self) -> int:
        """How many are still held."""
        return sum(found.images for found in self.evaluation_sets if found.key)

    @property
    def has_chosen_retention(self) -> bool:
        return self.evaluation_retention_days is not None or self.evaluation_deadline_removed

    def choose_retention(self, days: float | None) -> None:
        """Set the deadline of its present and later evaluation sets. None removes it."""
        self.evaluation_retention_days, self.evaluation_deadline_removed = days, days is None


class Upload(Base):
    """What was sent to a site or, by an import, to a gallery. An import's row goes with its archive."""

    __tablename__ = "uploads"

    id: Mapped[str] = mapped_column(primary_key=True)
    domain_id: Mapped[str | None] = mapped_column(ForeignKey("domains.id", ondelete="CASCADE"), index=True)
    gallery_id: Mapped[str | None] = mapped_column(index=True)
    archive_key: Mapped[str | None]  # None once purged
    sent_layout: Mapped[str | None]  # how it came, once it has been packed again with a manifest
    erased_images: Mapped[int] = mapped_column(default=0, server_default="0")
    enrolled: Mapped[BigInt] = mapped_column(default=0, server_default="0")  # images that its import is past
    report: Mapped[Json | None]
    label_review: Mapped[Json | None]  # None until it has been trained on
    train_people: Mapped[list[str]] = mapped_column(default=list)  # later footage must not evaluate on them
    created_at: Mapped[datetime] = mapped_column(default=now)
    retained_until: Mapped[datetime]
    purged_at: Mapped[datetime | None]

    @property
    def owner_id(self) -> str:
        return str(self.domain_id or self.gallery_id)

    @property
    def folder(self) -> str:
        return (keys.upload if self.domain_id else keys.imported)(self.owner_id, self.id)

    @property
    def failed_ingest(self) -> bool:
        return bool(self.report and self.report["errors"])


class LearnedItem(Base):
    """A gallery's item that was copied into an upload. The row outlives both, for an erasure to follow."""

    __tablename__ = "learned_items"

    upload_id: Mapped[str] = mapped_column(ForeignKey("uploads.id", ondelete="CASCADE"), primary_key=True)
    item_id: Mapped[BigInt] = mapped_column(primary_key=True, autoincrement=False, index=True)
    gallery_id: Mapped[str]
    track: Mapped[str]  # as UPLOAD/KEY
    person_id: Mapped[str | None] = mapped_column(index=True)  # as it was copied


class EvaluationSet(Base):
    """A deleted set keeps its row, for the scores that were measured on it."""

    __tablename__ = "evaluation_sets"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    domain_id: Mapped[str] = mapped_column(ForeignKey("domains.id", ondelete="CASCADE"), index=True)
    upload_id: Mapped[str] = mapped_column(ForeignKey("uploads.id", ondelete="CASCADE"))  # the oldest
    key: Mapped[str | None]  # None once deleted
    keep: Mapped[bool]  # otherwise it serves its own upload alone, and is purged with it
    # It judges its own upload's update beside the stored set, which may then take it in.
    is_new_footage: Mapped[bool] = mapped_column(default=False, server_default=false())
    default_retention_days: Mapped[float | None]  # while its site has made no choice; None for no deadline
    expired_at: Mapped[datetime | None]  # when its deadline deleted it
    people: Mapped[list[str]]
    tracks: Mapped[list[str]] = mapped_column(default=list, server_default="[]")  # as UPLOAD/KEY
    origins: Mapped[Json] = mapped_column(default=dict, server_default="{}")  # people's other uploads, by id
    confirmed: Mapped[list[list[str]]] = mapped_column(JSON, default=list, server_default="[]")  # of `tracks`
    images: Mapped[int]
    single_camera: Mapped[bool]
    kind: Mapped[ScoreKind] = mapped_column(String, default="labelled", server_default="labelled")
    created_at: Mapped[datetime] = mapped_column(default=now)

    domain: Mapped[Domain] = relationship(viewonly=True, lazy="selectin")

    @property
    def upload(self) -> Upload:
        return next(one for one in self.domain.uploads if one.id == self.upload_id)

    @property
    def members(self) -> dict[str, str]:
        """The id of the upload that each of its people or tracks came from."""
        people = {person: self.origins.get(person, self.upload_id) for person in self.people}
        return people | {name: name.partition("/")[0] for name in self.tracks}

    @property
    def was_supplied(self) -> bool:
        """Whether the user chose its images. Releases before 0.3.0 did not record that, so theirs count."""
        is_only_tested = self.kind == "labelled" and not self.upload.train_people
        return self.default_retention_days is None or is_only_tested

    @property
    def has_cameras(self) -> bool:
        """Where people are not seen across cameras, ingest makes each image a camera of its own."""
        return self.kind == "label-free" or not self.single_camera


class StoredDiagnosis(Base):
    """The engine's Diagnosis of one model on one set. It is about the set's people, and goes when they do."""

    __tablename__ = "diagnoses"

    evaluation_set_id: Mapped[str] = mapped_column(
        ForeignKey("evaluation_sets.id", ondelete="CASCADE"), primary_key=True
    )
    # The job that made the model, which is scored before it has a version.
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    people: Mapped[list[tuple[int, float]]] = mapped_column(JSON)
    cameras: Mapped[list[Json]] = mapped_column(JSON)
    worst: Mapped[list[Json]] = mapped_column(JSON)
    # Of the images on which the next update's maps are measured, so that it need not embed them again.
    vectors: Mapped[bytes | None] = mapped_column(deferred=True)


class Memory(Base):
    """What one update made of a domain. Versions name the memories they replay, so a rollback has its own."""

    __tablename__ = "memories"
    __table_args__ = (UniqueConstraint("job_id", "domain_id"),)

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    domain_id: Mapped[str] = mapped_column(ForeignKey("domains.id", ondelete="CASCADE"), index=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"))
    style_key: Mapped[str | None]  # None from a recipe that restyles nothing
    audit: Mapped[Json | None]  # None for a memory that predates audits
    difficulty: Mapped[Json | None]  # where the recipe has dynamic memory
    created_at: Mapped[datetime] = mapped_column(default=now)


class MemoryItem(Base):
    __tablename__ = "memory_items"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    memory_id: Mapped[str] = mapped_column(ForeignKey("memories.id", ondelete="CASCADE"), index=True)
    person_id: Mapped[str]  # the one person whose photographs went into the image; empty if a group's did
    group_number: Mapped[int | None]
    model_labelled: Mapped[bool] = mapped_column(default=False, server_default=false())  # a linked person
    tracks: Mapped[list[str]] = mapped_column(default=list, server_default="[]")  # theirs, as UPLOAD/KEY
    key: Mapped[str]


class MemorySource(Base):
    """Someone in a group whose colours a memory's images were drawn from. Only an erasure needs to know."""

    __tablename__ = "memory_sources"

    memory_id: Mapped[str] = mapped_column(ForeignKey("memories.id", ondelete="CASCADE"), primary_key=True)
    group_number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    person_id: Mapped[str] = mapped_column(primary_key=True)
    model_labelled: Mapped[bool]
    tracks: Mapped[list[str]]


class Link(Base):
    """Two tracks that an operator is asked about. The row lasts as long as the artifact with its crops."""

    __tablename__ = "links"
    __table_args__ = (
        ForeignKeyConstraint(
            ["job_id", "artifact"], ["artifacts.job_id", "artifacts.name"], ondelete="CASCADE"
        ),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)  # a job's links are in the order to answer them by it
    upload_id: Mapped[str] = mapped_column(ForeignKey("uploads.id", ondelete="CASCADE"), index=True)
    job_id: Mapped[str] = mapped_column(index=True)
    artifact: Mapped[str]
    first_track: Mapped[str]
    second_track: Mapped[str]
    similarity: Mapped[float]
    reason: Mapped[Reason] = mapped_column(String, default="sample", server_default="sample")
    cameras: Mapped[list[str]]  # of the two tracks
    crops: Mapped[list[int]]  # how many each has in the artifact


class LinkAnswer(Base):
    """It outlives its link, to bind each later linking of the upload."""

    __tablename__ = "link_answers"

    upload_id: Mapped[str] = mapped_column(ForeignKey("uploads.id", ondelete="CASCADE"), primary_key=True)
    first_track: Mapped[str] = mapped_column(primary_key=True)
    second_track: Mapped[str] = mapped_column(primary_key=True)
    answer: Mapped[Answer] = mapped_column(String)
