"""Managing webhooks, their secrets and their deliveries, as an admin does."""

import base64
import hmac
import json
import secrets
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import Json, now
from reidloop_services.core.errors import ConflictError, InvalidError, NotFoundError
from reidloop_services.core.paging import Page, Paging
from reidloop_services.core.personal_data import PersonalData
from reidloop_services.core.settings import Settings, origin_of
from reidloop_services.webhooks.tables import (
    EVENTS,
    Delivery,
    DeliveryState,
    EventType,
    Webhook,
    new_delivery,
)

PREFIX = "whsec_"

WebhookState = Literal["active", "needs_secret", "gone", "host_not_allowed"]

MOST_WEBHOOKS = 20

RETENTION = timedelta(days=30)
EXPIRED_AT_ONCE = 1000


# Secrets and signatures, as Standard Webhooks specifies them.


def new_secret() -> str:
    return PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def signed_headers(signers: Iterable[str], message_id: str, timestamp: int, body: str) -> dict[str, str]:
    """`signers` are secrets, and each adds a signature."""
    content = f"{message_id}.{timestamp}.{body}".encode()
    digests = (hmac.digest(base64.b64decode(one.removeprefix(PREFIX)), content, "sha256") for one in signers)
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": " ".join(f"v1,{base64.b64encode(digest).decode()}" for digest in digests),
    }


class WebhookOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    url: str = Field(max_length=2000, description="Its host must be in REIDLOOP_WEBHOOK_HOSTS")
    events: list[EventType] = Field([*EVENTS], min_length=1, max_length=100)


class WebhookView(BaseModel):
    id: int
    url: str
    events: list[str]
    state: WebhookState = Field(description="A new secret ends `needs_secret` and `gone`")
    created_at: datetime


class NewWebhook(WebhookView):
    secret: str = Field(description="Shown this once")


class DeliveryView(BaseModel):
    id: int
    message_id: str = Field(description="Sent as `webhook-id`, the same in every attempt")
    event: str
    data: Json
    state: DeliveryState
    attempts: int
    outcome: str | None = Field(description="Of the last attempt")
    next_attempt_at: datetime | None
    created_at: datetime


def require_allowed(settings: Settings, url: str) -> None:
    if (origin := origin_of(url)) is None:
        raise InvalidError(
            "invalid_url",
            "A webhook's URL looks like https://host/path. Use ASCII, with no space, user or password.",
        )
    if origin not in settings.webhook_origins:
        raise InvalidError(
            "host_not_allowed",
            f"Webhooks may not go to {origin}. Ask the operator to add that to REIDLOOP_WEBHOOK_HOSTS.",
        )


def create_webhook(context: Context, options: WebhookOptions) -> NewWebhook:
    require_allowed(context.settings, options.url)
    secret = new_secret()
    webhook = Webhook(url=options.url, events=[one for one in EVENTS if one in options.events], secret=secret)
    with context.db.write() as session:
        if session.scalars(select(func.count(Webhook.id))).one() >= MOST_WEBHOOKS:
            raise ConflictError(
                "too_many_webhooks", f"There are {MOST_WEBHOOKS} webhooks, which is the limit. Delete one."
            )
        session.add(webhook)
    return NewWebhook(**dict(_webhook_view(context, webhook)), secret=secret)


def find_webhook(session: Session, webhook_id: int) -> Webhook:
    if webhook := session.get(Webhook, webhook_id):
        return webhook
    raise NotFoundError(
        "webhook_not_found",
        f"There is no webhook {webhook_id}. Check its number against the list of webhooks.",
    )


def get_webhook(context: Context, webhook_id: int) -> WebhookView:
    with context.db.read() as session:
        return _webhook_view(context, find_webhook(session, webhook_id))


def list_webhooks(context: Context, paging: Paging) -> Page[WebhookView]:
    with context.db.read() as session:
        webhooks, cursors = paging.fetch(session, select(Webhook), Webhook.id)
    return Page(items=[_webhook_view(context, webhook) for webhook in webhooks], **cursors)


def renew_secret(context: Context, webhook_id: int) -> NewWebhook:
    """It also resumes a paused webhook."""
    secret = new_secret()
    with context.db.write() as session:
        webhook = find_webhook(session, webhook_id)
        webhook.earlier_secret, webhook.secret = webhook.secret, secret
        webhook.renewed_at, webhook.gone_at = now(), None
    return NewWebhook(**dict(_webhook_view(context, webhook)), secret=secret)


def delete_webhook(context: Context, webhook_id: int) -> WebhookView:
    with context.db.write() as session:
        webhook = find_webhook(session, webhook_id)
        session.delete(webhook)
    return _webhook_view(context, webhook)


def _webhook_view(context: Context, webhook: Webhook) -> WebhookView:
    state: WebhookState = "active"
    if origin_of(webhook.url) not in context.settings.webhook_origins:
        state = "host_not_allowed"
    elif webhook.is_paused:
        state = "gone" if webhook.gone_at else "needs_secret"
    return WebhookView(
        id=webhook.id, url=webhook.url, events=webhook.events, state=state, created_at=webhook.created_at
    )


def list_deliveries(context: Context, webhook_id: int, paging: Paging) -> Page[DeliveryView]:
    with context.db.read() as session:
        own = select(Delivery).where(Delivery.webhook_id == find_webhook(session, webhook_id).id)
        deliveries, cursors = paging.fetch(session, own, Delivery.id, newest_first=True)
    return Page(items=[_delivery_view(delivery) for delivery in deliveries], **cursors)


def queue_test(context: Context, webhook_id: int) -> DeliveryView:
    with context.db.write() as session:
        webhook = _sending_webhook(context, session, webhook_id)
        session.add(delivery := new_delivery(webhook, "webhook.test", {"webhook_id": webhook.id}))
    return _delivery_view(delivery)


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
    return _delivery_view(delivery)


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


def _delivery_view(delivery: Delivery) -> DeliveryView:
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


class Webhooks(PersonalData):
    """They hold nothing about anyone. With no secret, a restored copy cannot speak for the original."""

    backed_up = (Webhook,)
    left_out = (Delivery, Webhook.secret, Webhook.earlier_secret)
    expiries = (expire_deliveries,)
