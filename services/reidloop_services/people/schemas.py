from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from reidloop_services.core.db.base import LARGEST_ID
from reidloop_services.core.paging import Page
from reidloop_services.galleries.schemas import WITHOUT_TIME, RecordingLink

MAX_MERGED, MAX_SPLIT, MAX_SIGHTINGS = 100, 1000, 1000
Id = Annotated[int, Field(ge=1, le=LARGEST_ID)]


class PersonView(BaseModel):
    """The figures cover all of the person's sightings, whatever the filters."""

    id: int = Field(description="The service's own, and no person id")
    person_id: str | None = Field(description="The one that you gave to any of their items")
    model_labelled: bool = Field(True, description="Always true: the model has grouped these items")
    edited: bool = Field(description="Whether an operator has merged or split this person")
    sighting_count: int
    cameras: list[str]
    first_seen: datetime | None = Field(description="Null if none of their items has a time")
    last_seen: datetime | None
    image_url: str | None = Field(description="The path of one of their crops on this API, if any is kept")


class SightingView(BaseModel):
    item_id: int
    camera: str | None
    captured_at: datetime | None
    captured_until: datetime | None
    created_at: datetime = Field(description="Its enrolment")
    track_id: str | None
    person_id: str | None
    metadata: dict[str, Any] | None
    image_url: str | None
    url: RecordingLink


class Timeline(PersonView):
    sightings: list[SightingView] = Field(
        description="In the order of time, and by enrolment where they have none"
    )
    next_offset: int | None = Field(description="The `offset` of the sightings that follow, if any do")


class Regrouping(BaseModel):
    outdated: int = Field(description="Items that another version grouped, which a regrouping would take")
    regrouping: int = Field(description="Items that a regrouping has yet to reach. They count as before")


class PeoplePage(Regrouping, Page[PersonView]):
    count: int = Field(description="How many people fit the filters, on all pages")
    waiting: int = Field(description="Items that are not yet grouped, and so not counted")
    items_without_time: int = Field(description=WITHOUT_TIME)


class Merge(BaseModel):
    model_config = ConfigDict(extra="forbid")

    people: list[Id] = Field(min_length=1, max_length=MAX_MERGED, description="Those who are this person too")


class Split(BaseModel):
    model_config = ConfigDict(extra="forbid")

    item_ids: list[Id] = Field(min_length=1, max_length=MAX_SPLIT, description="Those that show someone else")
