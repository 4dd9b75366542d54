from pydantic import BaseModel, ConfigDict, Field

from reidloop_services.links.tables import Answer
from reidloop_services.paging import Page


class LinkedTrack(BaseModel):
    track: str = Field(description="Its camera, its recording if it has one, and its id")
    camera: str
    image_urls: list[str]


class LinkView(BaseModel):
    """Model-labelled: two tracks that the model took for one person."""

    id: int
    similarity: float
    tracks: list[LinkedTrack]
    answer: Answer | None


class LinkPrecision(BaseModel):
    """The percentage of all links that are right, with its 95% interval."""

    value: float
    low: float
    high: float


class LinkSummary(BaseModel):
    upload_id: str | None = Field(description="Null if no retained upload has links")
    proposed: int = Field(description="The links that were drawn at random for review")
    answered: int
    sample: int = Field(description="The sure answers before the first link that has no answer")
    precision: LinkPrecision | None = Field(description="From that sample")


class LinkPage(Page[LinkView]):
    summary: LinkSummary


class NewAnswer(BaseModel):
    model_config = ConfigDict(extra="forbid")

    answer: Answer


class AnsweredLink(BaseModel):
    link: LinkView
    summary: LinkSummary
