from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field


class GalleryOptions(BaseModel):
    """A field that is left out keeps its value."""

    model_config = ConfigDict(extra="forbid")

    keep_images: bool = Field(False, description="Keep the crops, so that new versions can re-embed them")
    retention_days: float | None = Field(None, gt=0, le=36500, description="Counted from enrolment")


class MadeBy(BaseModel):
    version: int
    items: int
    mapped: bool = Field(description="Whether their vectors are mapped to the version that searches them")
    retained: dict[str, float] = Field(
        description="By site, the percentage of re-embedding's mAP that maps keep"
    )


class GalleryView(BaseModel):
    name: str
    keep_images: bool
    retention_days: float | None
    item_count: int
    model_version: int | None = Field(description="The version that searches it")
    versions: list[MadeBy] | None = Field(None, description="Which made its vectors. Null in a list")
    created_at: datetime


class ItemView(BaseModel):
    id: int
    person_id: str | None
    camera: str | None
    captured_at: datetime | None


class ItemDetails(ItemView):
    created_at: datetime
    image_url: str | None = Field(description="The path of its crop on this API, if that is kept")


class Enrolled(BaseModel):
    model_version: int
    items: list[ItemView]


class Match(BaseModel):
    item_id: int
    person_id: str | None
    camera: str | None
    captured_at: datetime | None
    score: float
    is_match: bool
    rerank_score: float | None = Field(None, description="With `rerank`, what the matches are ordered by")


class SearchResult(BaseModel):
    model_version: int
    threshold: float | None
    false_match_rate: float | None = Field(None, description="The share of pairs of two people that reach it")
    calibrated: bool = Field(False, description="If not, it had no evaluation set, and nothing is a match")
    matches: list[Match]
