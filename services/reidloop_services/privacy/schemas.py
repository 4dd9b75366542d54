from datetime import datetime
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from reidloop_services.db.base import LARGEST_ID
from reidloop_services.jobs.schemas import JobView

MAX_ITEM_IDS = 1000


class ErasureRequest(BaseModel):
    """A `domain` or a `gallery`, and a `person_id` or, in a gallery, `item_ids`."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    domain: str | None = None
    gallery: str | None = None
    person_id: str | None = Field(None, min_length=1)
    item_ids: list[Annotated[int, Field(ge=1, le=LARGEST_ID)]] | None = Field(
        None, min_length=1, max_length=MAX_ITEM_IDS
    )

    @model_validator(mode="after")
    def _unambiguous(self) -> Self:
        if (self.domain is None) == (self.gallery is None):
            raise ValueError("name either a domain or a gallery")
        if (self.person_id is None) == (self.item_ids is None):
            raise ValueError("give either person_id or item_ids")
        if self.item_ids and self.gallery is None:
            raise ValueError("only a gallery has item_ids; give a person_id")
        return self


class ErasureView(BaseModel):
    """With neither a digest nor items, the whole domain or gallery was deleted."""

    owner_id: str = Field(description="The domain's or gallery's id, which a reused name does not share")
    person_digest: str | None = Field(description="SHA-256 of `OWNER_ID:PERSON_ID`")
    item_ids: list[int] | None
    job: JobView = Field(description="It names the domain or gallery, and its result is the receipt")


class Candidate(BaseModel):
    """A gallery's item, or a domain's person."""

    person_id: str | None
    item_id: int | None = None
    camera: str | None = None
    captured_at: datetime | None = None
    image_url: str | None = Field(None, description="A memory image of the person, if there is one")
    score: float
    is_match: bool


class Candidates(BaseModel):
    model_version: int
    threshold: float | None
    candidates: list[Candidate]


class Holding(BaseModel):
    kind: str
    count: int
    objects: int = Field(description="As listed from the store; 0 for what the database holds")
    bytes: int = Field(description="Of those objects")
    why: str
    until: str
    deadline: datetime | None = Field(description="When the last of it expires, if all of it does")
