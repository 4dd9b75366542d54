from datetime import datetime
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from reidloop_services.transfers.tables import Transfer

MAX_PARTS = 10_000
MAX_PART_BYTES = 64 * 2**20


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid")

    size: int = Field(ge=1, le=MAX_PART_BYTES)
    sha256: str = Field(pattern="^[0-9a-f]{64}$")


class NewTransfer(BaseModel):
    """The `domain`, new or known, or the `gallery` that the archive is for."""

    model_config = ConfigDict(extra="forbid")

    domain: str | None = None
    gallery: str | None = None
    parts: list[Part] = Field(min_length=1, max_length=MAX_PARTS, description="In order, numbered from 0")

    @model_validator(mode="after")
    def _unambiguous(self) -> Self:
        if (self.domain is None) == (self.gallery is None):
            raise ValueError("name either a domain or a gallery")
        return self


class TransferView(BaseModel):
    id: str
    domain: str | None
    gallery: str | None
    bytes: int
    received_bytes: int
    missing: list[int] = Field(description="The numbers of the parts that have yet to be sent")
    created_at: datetime
    expires_at: datetime = Field(description="Each part that arrives puts it off")

    @classmethod
    def of(cls, transfer: Transfer) -> "TransferView":
        return cls(
            id=transfer.id,
            domain=transfer.domain,
            gallery=transfer.gallery,
            bytes=sum(part.size for part in transfer.parts),
            received_bytes=sum(part.size for part in transfer.parts if part.key),
            missing=[part.number for part in transfer.parts if not part.key],
            created_at=transfer.created_at,
            expires_at=transfer.expires_at,
        )
