"""Attempts at the deliveries that are due. Any number of senders may run at once."""

import random
from datetime import datetime, timedelta
from http import HTTPStatus

import structlog
from sqlalchemy import ColumnElement, select, update

from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.origins import origin_of
from reidloop_services.settings import Settings
from reidloop_services.webhooks.posting import Answer, post
from reidloop_services.webhooks.signing import signed_headers
from reidloop_services.webhooks.tables import Delivery, Webhook

MINUTE, HOUR = 60, 3600
PAUSES = (5, MINUTE, 5 * MINUTE, 30 * MINUTE, 2 * HOUR, 5 * HOUR, 10 * HOUR, 14 * HOUR, 20 * HOUR, 24 * HOUR)
SECRETS_OVERLAP = timedelta(days=1)


def webhooks_due(context: Context) -> set[int]:
    with context.db.read() as session:
        return set(session.scalars(select(Delivery.webhook_id).where(_is_due(context.db.clock(session)))))


def send_next(context: Context, webhook_id: int) -> bool:
    """Try the oldest delivery that is due. True if there was one, and it arrived."""
    if (claimed := _claim(context, webhook_id)) is None:
        return False
    webhook, delivery = claimed
    answer = _attempt(context.settings, webhook, delivery)
    _record(context, delivery, answer)
    if not answer.is_success:  # without the URL, which may hold a token
        structlog.get_logger().warning(
            "webhook not delivered", webhook=webhook_id, delivery=delivery.id, outcome=answer.outcome
        )
    return answer.is_success


def _is_due(moment: datetime) -> ColumnElement[bool]:
    return (Delivery.state == "pending") & (Delivery.due_at.is_(None) | (Delivery.due_at <= moment))


def _claim(context: Context, webhook_id: int) -> tuple[Webhook, Delivery] | None:
    """If this sender dies, the delivery falls due again by itself."""
    settings = context.settings
    with context.db.write() as session:
        moment = context.db.clock(session)
        due = select(Delivery).where(Delivery.webhook_id == webhook_id, _is_due(moment))
        if (delivery := session.scalar(due.order_by(Delivery.id).limit(1))) is None:
            return None
        delivery.attempts += 1
        delivery.due_at = moment + timedelta(seconds=settings.webhook_seconds + settings.lease_seconds)
        return session.get_one(Webhook, webhook_id), delivery


def _attempt(settings: Settings, webhook: Webhook, delivery: Delivery) -> Answer:
    if origin_of(webhook.url) not in settings.webhook_origins:  # they may have changed since it was created
        return Answer("Not sent: the host is not in the control worker's REIDLOOP_WEBHOOK_HOSTS")
    overlaps = webhook.renewed_at is not None and now() - webhook.renewed_at < SECRETS_OVERLAP
    signers = filter(None, (webhook.secret, webhook.earlier_secret if overlaps else None))
    headers = signed_headers(signers, delivery.message_id, int(now().timestamp()), delivery.body)
    return post(webhook.url, headers, delivery.body, settings.webhook_seconds)


def _record(context: Context, claimed: Delivery, answer: Answer) -> None:
    with context.db.write() as session:
        delivery = session.get(Delivery, claimed.id)
        if delivery is None or delivery.attempts != claimed.attempts:  # deleted, or another attempt has begun
            return
        delivery.outcome = answer.outcome
        if answer.is_success:
            delivery.state = "delivered"
        elif answer.status == HTTPStatus.GONE:
            session.get_one(Webhook, delivery.webhook_id).gone_at = now()
            waiting = (Delivery.webhook_id == delivery.webhook_id) & (Delivery.state == "pending")
            session.execute(update(Delivery).where(waiting).values(state="failed"))
        elif delivery.attempts > len(PAUSES):
            delivery.state = "failed"
        else:
            pause = max(PAUSES[delivery.attempts - 1], min(answer.retry_after, PAUSES[-1]))
            delivery.due_at = context.db.clock(session) + timedelta(seconds=pause * random.uniform(1, 1.2))
