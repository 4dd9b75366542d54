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


class MapScores(BaseModel):
    """mAP on one site, all on the same images."""

    old: float = Field(description="Of the parent")
    new: float = Field(description="Of this version, which is what re-embedding gives")
    forward: float = Field(description="Of this version, on the parent's vectors after the map")
    backward: float = Field(description="Of the parent, on this version's vectors after the map back")


class Threshold(BaseModel):
    false_match_rate: float = Field(description="The share of pairs of two people that reach the threshold")
    threshold: float


class ModelView(BaseModel):
    version: int
    parent: int | None
    live: bool
    fresh: bool
    domains: list[str]
    metrics: dict[str, Metrics]
    threshold: float | None = Field(description="For a false-match rate of 0.001; null if uncalibrated")
    thresholds: list[Threshold] = Field(description="The rates that a search can ask for")
    mapping: dict[str, MapScores] | None = Field(description="Null if it has no maps to its parent")
    gate: GateDecision
    recipe: Json
    created_at: datetime
    pruned_at: datetime | None = Field(None, description="Since then it cannot be promoted or exported")


class Embeddings(BaseModel):
    model_version: int
    embeddings: list[list[float]]
