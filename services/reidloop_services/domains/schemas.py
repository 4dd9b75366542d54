from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field

from reidloop_engine.audit.report import Audit
from reidloop_engine.audit.summary import PrivacySummary
from reidloop_engine.data.listing import LabelReview, Report
from reidloop_services.domains.tables import ScoreKind
from reidloop_services.jobs.schemas import JobView
from reidloop_services.paging import Page
from reidloop_services.reading import Reading


class UpdateOptions(Reading):
    model_config = ConfigDict(extra="forbid")  # a misspelt privacy option must not pass unnoticed

    recipe: str | None = Field(None, description="Unset, the live version's named recipe and network")
    set: list[str] = Field([], description="Overrides for this update, such as `train.steps=500`")
    layout: str | None = Field(None, description="Overrides detection")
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
    transfer: str | None = Field(None, description="A whole transfer's id, in place of a body")
    upload: str | None = Field(
        None,
        description="In place of a body, the id of the retained upload to learn again. By default the latest",
    )
    replace_evaluation_set: bool = Field(
        False, description="Delete the site's evaluation set, and make its next one from this upload"
    )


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
    evaluation_set_expires_at: datetime | None = Field(None, description="Null with no set, or no deadline")
    evaluation_set_uploaded_at: datetime | None = Field(None, description="Its deadline counts from then")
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
        None, description="The audit as three answers. Null without a memory"
    )


class MemoryPage(Page[MemoryItemView]):
    privacy: MemoryPrivacy
