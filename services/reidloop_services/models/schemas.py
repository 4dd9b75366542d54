from datetime import datetime

from pydantic import BaseModel, Field

from reidloop_services.db.base import Json


class Metrics(BaseModel):
    """In percent."""

    map: float | None = None
    rank1: float | None = None
    rank5: float | None = None
    rank10: float | None = None
    minp: float | None = None
    note: str | None = Field(None, description="`single-camera` or `not measurable`")


class GateCheck(BaseModel):
    passed: bool
    reason: str


class GateDecision(BaseModel):
    passed: bool
    checks: list[GateCheck]


class ModelView(BaseModel):
    version: int
    parent: int | None
    live: bool
    fresh: bool
    domains: list[str]
    metrics: dict[str, Metrics]
    threshold: float | None
    gate: GateDecision
    recipe: Json
    created_at: datetime
    pruned_at: datetime | None = Field(None, description="Since then it cannot be promoted or exported")


class Embeddings(BaseModel):
    model_version: int
    embeddings: list[list[float]]
