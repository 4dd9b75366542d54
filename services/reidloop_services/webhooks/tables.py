"""Webhooks, their deliveries, and the events that add a delivery."""

import json
from datetime import datetime
from typing import Literal, get_args

from sqlalchemy import ForeignKey, Index, String, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from reidloop_services.core.db.base import Base, BigInt, Json, new_id, now

DeliveryState = Literal["pending", "delivered", "failed"]

EventType = Literal["version.promoted", "version.held", "job.ended", "camera.drifted"]
EVENTS: tuple[EventType, ...] = get_args(EventType)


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


# What webhooks hear of. An event is written by the transaction that it reports, so both happen or neither.
# Events hold numbers, ids and codes of our own. Of users' text they name only galleries and cameras.


def announce_promotion(session: Session, version: int, previous: int | None) -> None:
    _announce(session, "version.promoted", {"model_version": version, "previous_version": previous})


def announce_hold(session: Session, version: int, job_id: str) -> None:
    _announce(session, "version.held", {"model_version": version, "job_id": job_id})


def announce_end(session: Session, job_id: str, kind: str, state: str, error_code: str | None) -> None:
    _announce(
        session, "job.ended", {"job_id": job_id, "kind": kind, "state": state, "error_code": error_code}
    )


def announce_drift(session: Session, gallery: str, camera: str, reason: str, drift: float | None) -> None:
    _announce(
        session, "camera.drifted", {"gallery": gallery, "camera": camera, "reason": reason, "drift": drift}
    )


def _announce(session: Session, event: EventType, data: Json) -> None:
    with session.no_autoflush:  # the caller may be half-way through its change
        webhooks = session.scalars(select(Webhook)).all()
    session.add_all(
        new_delivery(one, event, data) for one in webhooks if event in one.events and not one.is_paused
    )


def new_delivery(webhook: Webhook, event: str, data: Json) -> Delivery:
    body = {"type": event, "timestamp": now().isoformat().replace("+00:00", "Z"), "data": data}
    return Delivery(
        webhook_id=webhook.id,
        message_id=f"msg_{new_id()}",
        event=event,
        body=json.dumps(body, separators=(",", ":")),
    )
