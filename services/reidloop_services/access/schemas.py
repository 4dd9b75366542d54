from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from reidloop_services.access.roles import Role
from reidloop_services.core.db.base import LARGEST_INTEGER
from reidloop_services.core.names import Moment, is_valid_name


class KeyOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt limit must not give a key without one

    name: str = Field(description="Who or what uses it, as the audit log will show")
    role: Role
    galleries: list[str] | None = Field(
        None,
        min_length=1,
        max_length=1000,
        description="The only galleries that it reaches, and then no site",
    )
    expires_in_days: float | None = Field(None, gt=0, le=36500, description="Unset, it never expires")


class KeyView(BaseModel):
    id: int
    name: str
    role: Role
    galleries: list[str] | None
    state: Literal["active", "expired", "revoked"]
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None


class NewKey(KeyView):
    key: str = Field(description="Shown this once")
    missing_galleries: list[str] = Field([], description="Those of `galleries` that do not exist yet")


class SignInLink(BaseModel):
    path: str = Field(description="On this service. It works once")
    expires_at: datetime


class AuditFilters(BaseModel):
    action: str | None = Field(None, pattern=r"^[a-z_]{1,50}$")
    key_id: int | None = Field(None, ge=0, le=LARGEST_INTEGER)
    domain: str | None = None
    gallery: str | None = None
    outcome: str | None = Field(
        None, pattern=r"^[a-z_]{1,50}$", description="As in an entry, or `not_ok` for all but `ok`"
    )
    since: Moment | None = Field(None, description="A time without a zone is UTC")
    before: Moment | None = None
    saw_images: bool | None = Field(None, description="True for the calls that showed images of people")

    @field_validator("domain", "gallery")
    @classmethod
    def _can_be_a_name(cls, name: str | None) -> str | None:
        if name is not None and not is_valid_name(name):
            raise ValueError("no site or gallery can have this name")
        return name


class AuditView(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: int
    at: datetime
    key_id: int | None = Field(description="Null for the admin key of the settings")
    key_name: str
    role: Role
    action: str
    outcome: str = Field(description="`ok`, an error's code, or `started` where the end is not known")
    domain: str | None
    gallery: str | None
    target: str | None = Field(
        description="The version, key or image, or the ids of the images that a page showed"
    )
    job_id: str | None
    saw_images: bool = Field(description="Whether the reply was an image of people, or held or showed some")
