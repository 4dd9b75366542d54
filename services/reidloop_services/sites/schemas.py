"""What the API takes and returns for sites and their links."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from reidloop_engine.audit.report import Audit
from reidloop_engine.audit.summary import PrivacySummary
from reidloop_engine.data.layouts import LAYOUTS, check_reading
from reidloop_engine.data.listing import LabelReview, Report
from reidloop_engine.errors import DataError
from reidloop_engine.linking.site import Reason
from reidloop_engine.video.recordings import check_timing
from reidloop_services.core.errors import InvalidError
from reidloop_services.core.names import Moment, require_ids
from reidloop_services.core.paging import Page
from reidloop_services.jobs.service import JobView
from reidloop_services.sites.tables import Answer, ScoreKind


class Reading(BaseModel):
    """How an upload or an import is read. Each field is a keyword of the engine's readers."""

    layout: str | None = Field(None, description="By default it is detected")
    pattern: str | None = Field(
        None,
        title="Path pattern",
        description="What the parts of a path are, such as `{camera}/{person}/*`; also `{split}`, `{track}`. "
        "For videos, such as `{camera}_{start}.mp4`",
    )
    unknown_id: str | None = Field(
        None, title="Id that means unknown", description="What stands for an unknown person, such as `-1`"
    )
    timezone: str | None = Field(
        None,
        title="Time zone",
        description="The zone of times that state none, such as `Europe/London`. By default UTC",
    )
    frame_rate: Annotated[float | None, BeforeValidator(lambda value: None if value == "" else value)] = (
        Field(None, title="Frame rate", description="Frames a second, where the videos' own rate is wrong")
    )

    def keywords(self) -> dict[str, Any]:
        """The choices that were made. A form sends an empty field as empty text."""
        chosen = {name: getattr(self, name) for name in Reading.model_fields}
        return {name: value for name, value in chosen.items() if value not in (None, "")}

    def require_sense(self, *, gallery: bool = False) -> None:
        require_ids(self.unknown_id)
        if self.layout and self.layout not in LAYOUTS:
            raise InvalidError(
                "unknown_layout", f"There is no layout {self.layout!r}. Choose one of: {', '.join(LAYOUTS)}."
            )
        try:
            check_reading(self.layout or None, self.pattern or None, gallery=gallery)
        except DataError as error:
            raise InvalidError("invalid_pattern", str(error)) from None
        try:
            check_timing(self.timezone, self.frame_rate)
        except DataError as error:
            raise InvalidError("invalid_timing", str(error)) from None


class Learning(Reading):
    """The options of an update that its job keeps as they were given."""

    train: bool = Field(True, description="False uses the upload for evaluation only")
    fresh: bool = Field(False, description="Start a new lineage from pretrained weights")
    promote: bool = Field(True, description="False holds the new version, whatever the gate says")
    defer: bool = Field(False, description="Only ingest it now. A later update names the site in `together`")
    together: list[str] = Field(
        [], description="Other sites, whose deferred uploads are learned with this one"
    )
    keep_evaluation_set: bool | None = Field(
        None, description="True for a new domain; later, its last choice"
    )
    evaluation_retention_days: float | None = Field(
        None,
        ge=0,
        le=36500,
        description="Delete the evaluation set this long after its upload arrived. Unset, the site's last "
        "choice holds, or else 90 days for photographs that were held out of the footage",
    )
    replace_evaluation_set: bool = Field(
        False, description="Delete the site's evaluation set, and make its next one from this upload"
    )


class UpdateOptions(Learning):
    model_config = ConfigDict(extra="forbid")  # a misspelt privacy option must not pass unnoticed

    recipe: str | None = Field(None, description="Unset, the live version's named recipe and network")
    set: list[str] = Field([], description="Overrides for this update, such as `train.steps=500`")
    transfer: str | None = Field(None, description="A whole transfer's id, in place of a body")
    upload: str | None = Field(
        None,
        description="In place of a body, the id of the retained upload to learn again. By default the latest",
    )
    gallery: str | None = Field(
        None, description="In place of a body, a gallery whose kept crops are learned"
    )
    captured_after: Moment | None = Field(None, description="Only the gallery's items from this time on")
    captured_before: Moment | None = Field(None, description="Only the gallery's items before this time")


class NewDomainOptions(UpdateOptions):
    name: str


class DomainOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    evaluation_retention_days: float | None = Field(
        ge=0, le=36500, description="Counted from the arrival of the set's upload. Null removes the deadline"
    )


class ExpiredSet(BaseModel):
    expired_at: datetime
    uploaded_at: datetime
    images: int
    kind: ScoreKind


class UploadView(BaseModel):
    id: str
    created_at: datetime
    retained_until: datetime | None
    purged_at: datetime | None
    report: Report | None
    label_review: LabelReview | None = Field(None, description="After training: what looks mislabelled")


class DomainView(BaseModel):
    name: str
    created_at: datetime
    report: Report | None = Field(description="Of the latest usable upload, or else of the latest")
    in_live_model: bool
    keep_evaluation_set: bool
    evaluation_retention_days: float | None = Field(None, description="The site's own last choice")
    evaluation_deadline_removed: bool = Field(False, description="Whether it chose to have no deadline")
    evaluation_images: int = Field(description="Real photographs that are held, with faces blurred")
    evaluation_set_expires_at: datetime | None = Field(
        None, description="When its oldest photographs go. Null with no set, or no deadline"
    )
    evaluation_set_uploaded_at: datetime | None = Field(None, description="Of its oldest upload")
    expired_evaluation_set: ExpiredSet | None = Field(
        None, description="The last set, if its deadline deleted it and none has followed"
    )
    uploads: list[UploadView]


class AcceptedDomain(BaseModel):
    domain: DomainView
    job: JobView


class MemoryItemView(BaseModel):
    person_id: str = Field(description="Empty if the image shows nobody")
    image_url: str
    model_labelled: bool = Field(description="The person is tracks that the model linked, under a made id")
    group: int | None = Field(None, description="Whose colours it was drawn from, if it shows nobody")


class MemoryPrivacy(BaseModel):
    audited: bool
    note: str
    audit: Audit | None = Field(None, description="As measured when the memory was made")
    summary: PrivacySummary | None = Field(
        None, description="The report as three answers. Null without a memory"
    )


class MemoryPage(Page[MemoryItemView]):
    privacy: MemoryPrivacy


class LinkedTrack(BaseModel):
    track: str = Field(description="Its camera, its recording if it has one, and its id")
    camera: str
    image_urls: list[str]


class LinkView(BaseModel):
    """Model-labelled: two tracks that the model took, or nearly took, for one person."""

    id: int
    similarity: float
    reason: Reason = Field(
        description="Why it is asked: a `doubtful` link, a `near_miss` that was not linked, a link of the "
        "random `sample`, or two `held_out` tracks for the test set"
    )
    tracks: list[LinkedTrack]
    answer: Answer | None


class LinkPrecision(BaseModel):
    """The percentage of all links that are right, with its 95% interval."""

    value: float
    low: float
    high: float


class LinkSummary(BaseModel):
    upload_id: str | None = Field(description="Null if no retained upload has links")
    proposed: int = Field(description="The pairs that are offered for review")
    answered: int
    confirmed_pairs: int = Field(description="Of held-out tracks. They become a test set")
    sample: int = Field(description="The sure answers in the random sample, before its first open link")
    precision: LinkPrecision | None = Field(description="From that sample")


class LinkPage(Page[LinkView]):
    summary: LinkSummary


class NewAnswer(BaseModel):
    model_config = ConfigDict(extra="forbid")

    answer: Answer


class AnsweredLink(BaseModel):
    link: LinkView
    summary: LinkSummary
