from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from reidloop_services.core.db.base import LARGEST_ID
from reidloop_services.jobs.service import JobView
from reidloop_services.models.schemas import Framing

MAX_ITEM_IDS = 1000


Name = Annotated[str, Field(min_length=1)]


class ErasureRequest(BaseModel):
    """A `domain` or a `gallery`, and whom to erase from it. All that it names share one receipt."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    domain: str | None = None
    gallery: str | None = None
    person_id: str | None = Field(None, min_length=1)
    item_ids: list[Annotated[int, Field(ge=1, le=LARGEST_ID)]] | None = Field(
        None, min_length=1, max_length=MAX_ITEM_IDS
    )
    person_ids: list[Name] | None = Field(None, min_length=1, max_length=MAX_ITEM_IDS)
    tracks: list[Name] | None = Field(
        None, min_length=1, max_length=MAX_ITEM_IDS, description="A site's, as its candidates name them"
    )
    uncut_videos: bool | None = Field(
        None,
        description="Whether a site's videos that are not yet cut go too. By default they do if tracks do",
    )
    grouped_people: list[Annotated[int, Field(ge=1, le=LARGEST_ID)]] | None = Field(
        None, min_length=1, max_length=MAX_ITEM_IDS, description="A gallery's, each with all their items"
    )

    @property
    def people(self) -> list[str]:
        return [*filter(None, [self.person_id]), *(self.person_ids or ())]

    @model_validator(mode="after")
    def _unambiguous(self) -> Self:
        if (self.domain is None) == (self.gallery is None):
            raise ValueError("name either a domain or a gallery")
        if not (self.people or self.item_ids or self.tracks or self.uncut_videos or self.grouped_people):
            raise ValueError("give person_id or item_ids, or person_ids or tracks")
        if self.item_ids and self.gallery is None:
            raise ValueError("only a gallery has item_ids; give a person_id")
        if self.grouped_people and self.gallery is None:
            raise ValueError("only a gallery has grouped_people; give a person_id")
        if (self.tracks or self.uncut_videos) and self.domain is None:
            raise ValueError("only a site has tracks and videos; give a person_id or item_ids")
        return self


class ErasurePreview(BaseModel):
    removed: dict[str, int] = Field(
        description="What would go at once. Images in packs and archives are counted later"
    )
    removed_from_sites: dict[str, dict[str, int]] = Field(
        description="The same for each site that learned these items of the gallery, by its name"
    )
    not_removed: list[str]
    restarted_jobs: list[str]
    linked_tracks: list[str] = Field(description="They go too, since the model took them for the same people")
    linked_item_ids: list[int] = Field(description="They go since the gallery grouped them as these people")
    left_item_ids: list[int] = Field(
        description="They stay, though the gallery grouped them with some that go"
    )
    unknown_person_ids: list[str] = Field(description="No row and no earlier erasure names them")
    unknown_item_ids: list[int]
    unknown_grouped_people: list[int]
    unknown_tracks: list[str]
    unread: bool = Field(description="Whether a kept archive may hold more, of the unknown ones too")
    repeats: str | None = Field(description="The earlier job, if nothing is new")


class ErasureView(BaseModel):
    """Of one person or track, or of items. With neither, the whole domain or gallery was deleted."""

    owner_id: str = Field(description="The domain's or gallery's id, which a reused name does not share")
    person_digest: str | None = Field(description="SHA-256 of `OWNER_ID:PERSON_ID`, or of `OWNER_ID/TRACK`")
    digest_withheld: bool = Field(False, description="It is of a person or track, and the key is no admin's")
    item_ids: list[int] | None
    job: JobView = Field(description="It names the domain or gallery, and its result is the receipt")


class Candidate(BaseModel):
    """A gallery's item, or a domain's person or track."""

    person_id: str | None = Field(description="The first item of a grouped person has that person's")
    item_id: int | None = None
    camera: str | None = None
    captured_at: datetime | None = None
    image_url: str | None = Field(None, description="A memory image of the person, if there is one")
    score: float = Field(description="All items of a grouped person have that of their nearest")
    is_match: bool = Field(description="By a search's threshold")
    may_match: bool = Field(description="By a lenient threshold, which many strangers pass too")
    grouped_person: int | None = Field(None, description="Erase them whole with `grouped_people`")
    grouped_items: int | None = Field(None, description="How many items that person has, listed or not")
    track: str | None = Field(None, description="Its name, if it is a track with no person id")
    model_labelled: bool = Field(False, description="The model made this person by linking tracks")
    picture: str | None = Field(None, description="With `pictures`, a site's nearest image as a `data:` URL")


class Candidates(Framing):
    model_version: int
    threshold: float | None
    candidates: list[Candidate]
    more: bool = Field(False, description="Whether `k` cut the list short")
    more_match: bool = Field(False, description="Whether the next one passes the threshold too")
    more_may_match: bool = Field(False, description="Whether the next one passes the lenient threshold")
    uncut_videos: int = Field(0, description="Nobody can tell yet whom they show")
    unread_archives: int = Field(0, description="Kept uploads that could not be read")
    people_in_groups: int = Field(0, description="In a memory of nobody, which has no image of them")

    @classmethod
    def best(cls, ranked: list[Candidate], k: int, **fields: Any) -> Self:
        rest = ranked[k:]
        return cls(
            candidates=ranked[:k],
            more=bool(rest),
            more_match=any(one.is_match for one in rest),
            more_may_match=any(one.may_match for one in rest),
            **fields,
        )


class Share(BaseModel):
    """With no name, what belongs to no site or gallery, or to one that is deleted."""

    domain: str | None = None
    gallery: str | None = None
    count: int
    objects: int
    bytes: int
    deadline: datetime | None


class Holding(BaseModel):
    kind: str
    count: int
    objects: int = Field(description="As listed from the store; 0 for what the database holds")
    bytes: int = Field(description="Of those objects")
    why: str
    until: str
    deadline: datetime | None = Field(description="When the last of it expires, if all of it does")
    breakdown: list[Share] = Field(description="By site and gallery")
