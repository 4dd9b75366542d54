"""What webhooks hear of. An event is written by the transaction that it reports, so both happen or neither.

Events hold numbers, ids and codes of our own, and never text that a user gave.
"""

import json
from typing import Literal, get_args

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.db.base import Json, new_id, now
from reidloop_services.webhooks.tables import Delivery, Webhook

EventType = Literal["version.promoted", "version.held", "job.ended"]
EVENTS: tuple[EventType, ...] = get_args(EventType)


def announce_promotion(session: Session, version: int, previous: int | None) -> None:
    _announce(session, "version.promoted", {"model_version": version, "previous_version": previous})


def announce_hold(session: Session, version: int, job_id: str) -> None:
    _announce(session, "version.held", {"model_version": version, "job_id": job_id})


def announce_end(session: Session, job_id: str, kind: str, state: str, error_code: str | None) -> None:
    _announce(
        session, "job.ended", {"job_id": job_id, "kind": kind, "state": state, "error_code": error_code}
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
