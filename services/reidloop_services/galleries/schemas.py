import re
from array import array
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, field_validator

from reidloop_engine.search.drift import DRIFTED
from reidloop_services.core.db.base import LARGEST_ID, LARGEST_INTEGER, Json, as_utc
from reidloop_services.core.names import Moment
from reidloop_services.core.settings import origin_of
from reidloop_services.galleries.tables import DriftReason
from reidloop_services.models.schemas import Framing

MAX_VECTORS, MAX_RELABELLED = 10_000, 1000  # in one request
Id = Annotated[str, Field(coerce_numbers_to_str=True)]  # trackers count their tracks and cameras
LastTime = Annotated[datetime | None, Field(description="A track's last time; `captured_at` is its first")]
Metadata = Annotated[Json | None, Field(description="The user's own, such as where the footage is")]

WITHOUT_TIME = "Items that fit the other filters, and that no range of time finds because they have no time"

PLACEHOLDER = re.compile(r"\{(camera|recording|second|time)\}")
RecordingLink = Annotated[
    str | None, Field(description="The gallery's `recording_url`, if the item has all that it names")
]


def recording_link(template: str | None, labels: Mapping[str, Any]) -> str | None:
    """Fills the template from an item's labels, each of which stays one piece of the address."""
    if template is None:
        return None
    metadata, began = labels["metadata"] or {}, labels["captured_at"]
    values = {
        "camera": labels["camera"],
        "recording": metadata.get("recording"),
        "second": metadata.get("second"),
        "time": began and f"{as_utc(began):%Y-%m-%dT%H:%M:%SZ}",
    }
    texts = {
        name: f"{value:.3f}".rstrip("0").removesuffix(".") if isinstance(value, float) else str(value)
        for name, value in values.items()
        # A browser takes dots for a step in the path, even where they are escaped.
        if type(value) in (str, int, float) and value not in ("", ".", "..")
    }
    if not texts.keys() >= set(PLACEHOLDER.findall(template)):
        return None
    return PLACEHOLDER.sub(lambda found: quote(texts[found[1]], safe=""), template)


class GalleryOptions(BaseModel):
    """A field that is left out keeps its value."""

    model_config = ConfigDict(extra="forbid")

    keep_images: bool = Field(False, description="Keep the crops, so that new versions can re-embed them")
    retention_days: float | None = Field(None, gt=0, le=36500, description="Counted from enrolment")
    centre_cameras: bool = Field(True, description="Search without each camera's mean vector")
    group_people: bool = Field(False, description="Group the items into model-labelled people")
    recording_url: str | None = Field(
        None,
        max_length=2000,
        description="Where your recorder shows a moment: an http or https address with `{camera}`, "
        "`{recording}`, `{second}` and `{time}`. The service never calls it",
    )

    @field_validator("recording_url")
    @classmethod
    def _plain_template(cls, template: str | None) -> str | None:
        """No item's labels may choose the host, and every key that may search can read a password."""
        if not template:
            return None
        if origin_of(template.replace("#", "/#", 1)) is None:
            raise ValueError(
                "it must begin with http:// or https:// and a host, with no password or placeholder there, "
                "and have any space or letter outside ASCII percent-encoded"
            )
        if re.search("[{}]", PLACEHOLDER.sub("", template)):
            raise ValueError("its only placeholders are {camera}, {recording}, {second} and {time}")
        return template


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
    recording_url: str | None
    item_count: int
    model_version: int | None = Field(description="The version that searches it")
    versions: list[MadeBy] | None = Field(None, description="Which made its vectors. Null in a list")
    created_at: datetime


class LabelledItem(BaseModel):
    id: int
    person_id: str | None
    camera: str | None
    captured_at: datetime | None
    captured_until: LastTime
    track_id: str | None
    metadata: Metadata


class CameraView(BaseModel):
    camera: str
    items: int
    drift: float | None = Field(
        description=f"From 0 to 1, how far its latest items lie from its earlier ones. {DRIFTED} is a change"
    )
    drifted: bool | None = Field(description="Null where too little is known")
    reason: DriftReason | None = Field(description="Why it has drifted")
    since: datetime | None = Field(
        description="The hour from which its items show a change, if they have times"
    )


class CameraList(BaseModel):
    items: list[CameraView]


class ItemView(Framing, LabelledItem):
    """An item that has just been enrolled."""


class ItemDetails(LabelledItem):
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


class ItemVector(LabelledItem):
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
    url: RecordingLink = None


class Verdict(BaseModel):
    threshold: float
    false_match_rate: float | None = Field(None, description="The share of pairs of two people that reach it")
    false_alarm_rate: float | None = Field(None, description="The share of searches for a stranger that do")
    calibrated: bool = Field(False, description="Whether that rate was measured on this gallery's items")
    calibrated_on: Literal["gallery", "version"] | None = Field(None, description="Whose people set it")
    note: str | None = Field(None, description="Why it is not calibrated")


class SearchResult(Framing, Verdict):
    model_version: int
    centred: bool = Field(False, description="Whether the scores are without each camera's mean")
    items_without_time: int = Field(0, description=WITHOUT_TIME)
    matches: list[Match]
