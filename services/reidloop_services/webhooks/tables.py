from datetime import datetime
from typing import Literal

from sqlalchemy import ForeignKey, Index, String
from sqlalchemy.orm import Mapped, mapped_column

from reidloop_services.db.base import Base, BigInt, now

DeliveryState = Literal["pending", "delivered", "failed"]


class Webhook(Base):
    __tablename__ = "webhooks"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    url: Mapped[str]
    events: Mapped[list[str]]
    secret: Mapped[str | None]  # None after a restore
    earlier_secret: Mapped[str | None]  # it signs too, while the receiver changes over
    renewed_at: Mapped[datetime | None]
    gone_at: Mapped[datetime | None]  # when the receiver answered 410
    created_at: Mapped[datetime] = mapped_column(default=now)

    @property
    def is_paused(self) -> bool:
        return self.secret is None or self.gone_at is not None


class Delivery(Base):
    """One event on its way to one webhook."""

    __tablename__ = "webhook_deliveries"
    __table_args__ = (Index(None, "state", "due_at"), {"sqlite_autoincrement": True})

    id: Mapped[BigInt] = mapped_column(primary_key=True)
    webhook_id: Mapped[int] = mapped_column(ForeignKey("webhooks.id", ondelete="CASCADE"), index=True)
    message_id: Mapped[str]
    event: Mapped[str]
    body: Mapped[str]  # as it is sent
    state: Mapped[DeliveryState] = mapped_column(String, default="pending")
    attempts: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[datetime | None]  # None for at once
    outcome: Mapped[str | None]  # of the last attempt
    created_at: Mapped[datetime] = mapped_column(default=now, index=True)
