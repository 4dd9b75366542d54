from array import array
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, field_validator

from reidloop_services.core.db.base import LARGEST_ID, LARGEST_INTEGER, Json
from reidloop_services.core.names import Moment

MAX_VECTORS, MAX_RELABELLED = 10_000, 1000  # in one request
Id = Annotated[str, Field(coerce_numbers_to_str=True)]  # trackers count their tracks and cameras
LastTime = Annotated[datetime | None, Field(description="A track's last time; `captured_at` is its first")]
Metadata = Annotated[Json | None, Field(description="The user's own, such as where the footage is")]

WITHOUT_TIME = "Items that fit the other filters, and that no range of time finds because they have no time"


class GalleryOptions(BaseModel):
    """A field that is left out keeps its value."""

    model_config = ConfigDict(extra="forbid")

    keep_images: bool = Field(False, description="Keep the crops, so that new versions can re-embed them")
    retention_days: float | None = Field(None, gt=0, le=36500, description="Counted from enrolment")
    centre_cameras: bool = Field(True, description="Search without each camera's mean vector")
    group_people: bool = Field(False, description="Group the items into model-labelled people")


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
    centre_cameras: bool
    centred_cameras: list[str] | None = Field(
        None, description="The cameras that `centre_cameras` acts on so far. Null in a list"
    )
    group_people: bool
    item_count: int
    model_version: int | None = Field(description="The version that searches it")
    versions: list[MadeBy] | None = Field(None, description="Which made its vectors. Null in a list")
    created_at: datetime


class ItemView(BaseModel):
    id: int
    person_id: str | None
    camera: str | None
    captured_at: datetime | None
    captured_until: LastTime
    track_id: str | None
    metadata: Metadata


class ItemDetails(ItemView):
    created_at: datetime
    image_url: str | None = Field(description="The path of its crop on this API, if that is kept")


class Enrolled(BaseModel):
    model_version: int
    items: list[ItemView]


class Labels(BaseModel):
    """What a user says about an item."""

    model_config = ConfigDict(extra="forbid")

    person_id: Id | None = None
    camera: Id | None = None
    captured_at: Moment | None = Field(None, description="Of a track, its first time. With no zone it is UTC")
    captured_until: Moment | None = Field(None, description="A track's last time")
    track_id: Id | None = None
    metadata: Metadata = None


class Relabelling(Labels):
    item_ids: list[Annotated[int, Field(ge=0, le=LARGEST_ID)]] = Field(
        min_length=1, max_length=MAX_RELABELLED
    )


class Relabelled(BaseModel):
    items: list[ItemDetails]


class ItemVector(ItemView):
    model_version: int = Field(description="The version whose embedding the vector is in")
    vector: list[float] | str = Field(description="Of unit length; base64 is of little-endian 32-bit floats")


class GivenItem(Labels):
    vector: Annotated[list[StrictFloat], Field(fail_fast=True)] | str = Field(
        description="Numbers, or base64 of little-endian 32-bit floats. It need not have unit length",
        union_mode="left_to_right",
    )

    @field_validator("vector")
    @classmethod
    def _packed(cls, vector: list[float] | str) -> Sequence[float] | str:
        """A list would take eight times the memory."""
        return vector if isinstance(vector, str) else array("f", vector)


class GivenVectors(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model_version: int = Field(ge=0, le=LARGEST_INTEGER, description="The version that made the vectors")
    items: list[GivenItem] = Field(min_length=1, max_length=MAX_VECTORS, fail_fast=True)


class NewItem(BaseModel):
    id: int


class EnrolledVectors(BaseModel):
    model_version: int = Field(description="The version that searches them")
    items: list[NewItem]

    @classmethod
    def of(cls, version: int, ids: Sequence[int]) -> Self:
        return cls(model_version=version, items=[NewItem(id=one) for one in ids])


class Match(BaseModel):
    item_id: int
    person_id: str | None
    camera: str | None
    captured_at: datetime | None
    captured_until: LastTime
    track_id: str | None
    metadata: Metadata
    score: float
    is_match: bool
    rerank_score: float | None = Field(None, description="With `rerank`, what the matches are ordered by")


class Verdict(BaseModel):
    threshold: float
    false_match_rate: float | None = Field(None, description="The share of pairs of two people that reach it")
    false_alarm_rate: float | None = Field(None, description="The share of searches for a stranger that do")
    calibrated: bool = Field(False, description="Whether that rate was measured on this gallery's items")
    calibrated_on: Literal["gallery", "version"] | None = Field(None, description="Whose people set it")
    note: str | None = Field(None, description="Why it is not calibrated")


class SearchResult(Verdict):
    model_version: int
    centred: bool = Field(False, description="Whether the scores are without each camera's mean")
    items_without_time: int = Field(0, description=WITHOUT_TIME)
    matches: list[Match]
