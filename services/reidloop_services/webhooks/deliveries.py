"""A webhook's deliveries, as an admin sees and steers them."""

import json
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.errors import ConflictError, NotFoundError
from reidloop_services.paging import Page, Paging
from reidloop_services.webhooks.events import new_delivery
from reidloop_services.webhooks.schemas import DeliveryView
from reidloop_services.webhooks.service import find_webhook, require_allowed
from reidloop_services.webhooks.tables import Delivery, Webhook

RETENTION = timedelta(days=30)
EXPIRED_AT_ONCE = 1000


def list_deliveries(context: Context, webhook_id: int, paging: Paging) -> Page[DeliveryView]:
    with context.db.read() as session:
        own = select(Delivery).where(Delivery.webhook_id == find_webhook(session, webhook_id).id)
        deliveries, cursors = paging.fetch(session, own, Delivery.id, newest_first=True)
    return Page(items=[_view(delivery) for delivery in deliveries], **cursors)


def queue_test(context: Context, webhook_id: int) -> DeliveryView:
    with context.db.write() as session:
        webhook = _sending_webhook(context, session, webhook_id)
        session.add(delivery := new_delivery(webhook, "webhook.test", {"webhook_id": webhook.id}))
    return _view(delivery)


def retry_delivery(context: Context, webhook_id: int, delivery_id: int) -> DeliveryView:
    """One more attempt, at once, whatever became of the earlier ones."""
    with context.db.write() as session:
        webhook, delivery = _sending_webhook(context, session, webhook_id), session.get(Delivery, delivery_id)
        if delivery is None or delivery.webhook_id != webhook.id:
            raise NotFoundError(
                "delivery_not_found",
                f"Webhook {webhook_id} has no delivery {delivery_id}. Check its list of deliveries.",
            )
        delivery.state, delivery.due_at = "pending", None
    return _view(delivery)


def expire_deliveries(context: Context) -> None:
    old = select(Delivery.id).where(Delivery.created_at < now() - RETENTION).limit(EXPIRED_AT_ONCE)
    with context.db.read() as session:
        expired = session.scalars(old).all()
    if expired:
        with context.db.write() as session:
            session.execute(delete(Delivery).where(Delivery.id.in_(expired)))


def _sending_webhook(context: Context, session: Session, webhook_id: int) -> Webhook:
    webhook = find_webhook(session, webhook_id)
    require_allowed(context.settings, webhook.url)
    if webhook.is_paused:
        raise ConflictError(
            "webhook_paused", f"Webhook {webhook_id} is paused. Renew its secret to resume it."
        )
    return webhook


def _view(delivery: Delivery) -> DeliveryView:
    return DeliveryView(
        id=delivery.id,
        message_id=delivery.message_id,
        event=delivery.event,
        data=json.loads(delivery.body)["data"],
        state=delivery.state,
        attempts=delivery.attempts,
        outcome=delivery.outcome,
        next_attempt_at=(delivery.due_at or now()) if delivery.state == "pending" else None,
        created_at=delivery.created_at,
    )
