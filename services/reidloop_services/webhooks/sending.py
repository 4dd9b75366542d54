"""Sending the deliveries that are due. Any number of senders may run at once."""

import asyncio
import random
import ssl
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import cache
from http import HTTPStatus
from typing import NamedTuple

import httpx
import structlog
from sqlalchemy import ColumnElement, select, update

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import now
from reidloop_services.core.settings import Settings, origin_of
from reidloop_services.webhooks.service import signed_headers
from reidloop_services.webhooks.tables import Delivery, Webhook

MINUTE, HOUR = 60, 3600
PAUSES = (5, MINUTE, 5 * MINUTE, 30 * MINUTE, 2 * HOUR, 5 * HOUR, 10 * HOUR, 14 * HOUR, 20 * HOUR, 24 * HOUR)
SECRETS_OVERLAP = timedelta(days=1)


class Answer(NamedTuple):
    outcome: str
    status: int = 0
    retry_after: int = 0  # seconds

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300


def post(url: str, headers: Mapping[str, str], body: str, seconds: float) -> Answer:
    """It is asynchronous inside, since httpx's own timeouts start again with every byte."""
    try:
        return asyncio.run(asyncio.wait_for(_exchange(url, headers, body), seconds))
    except TimeoutError:
        return Answer(f"No answer within {seconds:g} seconds")
    except httpx.ConnectError as error:
        return Answer(f"No connection: {str(error)[:200]}")
    except (httpx.HTTPError, httpx.InvalidURL) as error:  # its text may quote the receiver
        return Answer(f"No valid answer: {type(error).__name__}")


async def _exchange(url: str, headers: Mapping[str, str], body: str) -> Answer:
    """No redirect or proxy can lead it to another host, and the reply's body is never read."""
    sent = {"Content-Type": "application/json", "User-Agent": "reidloop", **headers}
    async with (
        httpx.AsyncClient(
            verify=_authorities(), trust_env=False, follow_redirects=False, timeout=None
        ) as http,
        http.stream("POST", url, headers=sent, content=body) as reply,
    ):
        wait = reply.headers.get("retry-after", "")
        return Answer(
            f"HTTP {reply.status_code}", reply.status_code, int(wait[:9]) if wait.isdecimal() else 0
        )


@cache
def _authorities() -> ssl.SSLContext:
    return httpx.create_ssl_context()  # it heeds SSL_CERT_FILE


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
