"""The rows of versions, their scores, their graphs and their exports."""

import json
from dataclasses import asdict
from datetime import datetime

from sqlalchemy import ForeignKey, Index, false, text
from sqlalchemy.orm import Mapped, mapped_column, relationship

from reidloop_engine.recipes.schema import NetworkRecipe
from reidloop_services.core.db.base import Base, BigInt, Json, now
from reidloop_services.core.errors import ConflictError
from reidloop_services.sites.tables import EvaluationSet

STARTER = 0  # the number of the version that ships with reidloop, so never test a number for its truth


class Version(Base):
    __tablename__ = "versions"
    __table_args__ = (
        Index(
            "one_live_version", "live", unique=True, sqlite_where=text("live"), postgresql_where=text("live")
        ),
    )

    version: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    parent: Mapped[int | None] = mapped_column(ForeignKey("versions.version"))
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), unique=True)
    live: Mapped[bool] = mapped_column(default=False)
    went_live_at: Mapped[datetime | None]  # the latest time
    fresh: Mapped[bool]  # started from pretrained weights, and not from its parent's
    recipe: Mapped[Json]
    weights_key: Mapped[str | None]  # None once pruned
    pruned_at: Mapped[datetime | None]
    threshold: Mapped[float | None]
    calibration: Mapped[Json | None]
    threshold_pairs: Mapped[BigInt | None]  # of the site that set it, where an earlier release chose that
    maps_key: Mapped[str | None]  # from the parent's embedding and back; earlier releases made none
    mapping: Mapped[Json | None]  # what they score, by site
    gate: Mapped[Json]
    created_at: Mapped[datetime] = mapped_column(default=now)

    domains: Mapped[list["VersionDomain"]] = relationship(order_by="VersionDomain.position")
    scores: Mapped[list["Score"]] = relationship(viewonly=True)

    @property
    def network(self) -> NetworkRecipe:
        return NetworkRecipe(**self.recipe["network"])

    def require_weights(self) -> str:
        """Their key."""
        if self.weights_key is None:
            raise ConflictError(
                "model_pruned", f"Version {self.version} was pruned, so its weights are gone. Choose another."
            )
        return self.weights_key


class Graph(Base):
    """A network in ONNX, with no weights. The versions that have that network share it."""

    __tablename__ = "graphs"

    network: Mapped[str] = mapped_column(primary_key=True)
    format: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    content: Mapped[bytes]

    @staticmethod
    def name_of(network: NetworkRecipe) -> str:
        fields = asdict(network)
        if network.pooling == "token":  # Graphs that were stored before there was a choice do not name it.
            del fields["pooling"]
        return json.dumps(fields, sort_keys=True)


class HandedOut(Base):
    """An exported file, by which any process can tell what a device holds without writing it again."""

    __tablename__ = "exports"

    network: Mapped[str] = mapped_column(primary_key=True)  # a digest of all that decides it but its card
    sha256: Mapped[str] = mapped_column(primary_key=True)
    card: Mapped[str]  # a digest


class VersionDomain(Base):
    """A site that a version learned. The name outlives the site, since weights are not unlearned."""

    __tablename__ = "version_domains"

    version: Mapped[int] = mapped_column(ForeignKey("versions.version", ondelete="CASCADE"), primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    memory_id: Mapped[str | None] = mapped_column(ForeignKey("memories.id", ondelete="SET NULL"), index=True)
    deleted: Mapped[bool] = mapped_column(
        default=False, server_default=false()
    )  # the name may be another's now


class Score(Base):
    __tablename__ = "scores"

    version: Mapped[int] = mapped_column(ForeignKey("versions.version", ondelete="CASCADE"), primary_key=True)
    evaluation_set_id: Mapped[str] = mapped_column(
        ForeignKey("evaluation_sets.id", ondelete="CASCADE"), primary_key=True
    )
    map: Mapped[float]
    rank1: Mapped[float]
    rank5: Mapped[float]
    rank10: Mapped[float]
    minp: Mapped[float]
    threshold: Mapped[float]
    map_interval: Mapped[Json | None]  # earlier releases measured none
    confirmed_pairs: Mapped[Json | None]

    evaluation_set: Mapped[EvaluationSet] = relationship(viewonly=True, lazy="selectin")
