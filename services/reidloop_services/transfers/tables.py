from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from reidloop_services.db.base import Base, BigInt, now


class Transfer(Base):
    """It names its domain or gallery, since a new site has no row until its archive is whole."""

    __tablename__ = "transfers"

    id: Mapped[str] = mapped_column(primary_key=True)  # a digest of its destination and its parts
    number: Mapped[BigInt] = mapped_column(unique=True)
    domain: Mapped[str | None]
    gallery: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=now)
    expires_at: Mapped[datetime]

    parts: Mapped[list["TransferPart"]] = relationship(order_by="TransferPart.number", viewonly=True)


class TransferPart(Base):
    __tablename__ = "transfer_parts"

    transfer_id: Mapped[str] = mapped_column(ForeignKey("transfers.id", ondelete="CASCADE"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    size: Mapped[int]
    sha256: Mapped[str]
    key: Mapped[str | None]  # None until it has arrived
