"""Creating, reading and deleting webhooks."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.errors import ConflictError, InvalidError, NotFoundError
from reidloop_services.origins import origin_of
from reidloop_services.paging import Page, Paging
from reidloop_services.settings import Settings
from reidloop_services.webhooks.events import EVENTS
from reidloop_services.webhooks.schemas import NewWebhook, WebhookOptions, WebhookState, WebhookView
from reidloop_services.webhooks.signing import new_secret
from reidloop_services.webhooks.tables import Webhook

MOST_WEBHOOKS = 20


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
    return NewWebhook(**dict(_view(context, webhook)), secret=secret)


def find_webhook(session: Session, webhook_id: int) -> Webhook:
    if webhook := session.get(Webhook, webhook_id):
        return webhook
    raise NotFoundError(
        "webhook_not_found",
        f"There is no webhook {webhook_id}. Check its number against the list of webhooks.",
    )


def get_webhook(context: Context, webhook_id: int) -> WebhookView:
    with context.db.read() as session:
        return _view(context, find_webhook(session, webhook_id))


def list_webhooks(context: Context, paging: Paging) -> Page[WebhookView]:
    with context.db.read() as session:
        webhooks, cursors = paging.fetch(session, select(Webhook), Webhook.id)
    return Page(items=[_view(context, webhook) for webhook in webhooks], **cursors)


def renew_secret(context: Context, webhook_id: int) -> NewWebhook:
    """It also resumes a paused webhook."""
    secret = new_secret()
    with context.db.write() as session:
        webhook = find_webhook(session, webhook_id)
        webhook.earlier_secret, webhook.secret = webhook.secret, secret
        webhook.renewed_at, webhook.gone_at = now(), None
    return NewWebhook(**dict(_view(context, webhook)), secret=secret)


def delete_webhook(context: Context, webhook_id: int) -> WebhookView:
    with context.db.write() as session:
        webhook = find_webhook(session, webhook_id)
        session.delete(webhook)
    return _view(context, webhook)


def _view(context: Context, webhook: Webhook) -> WebhookView:
    state: WebhookState = "active"
    if origin_of(webhook.url) not in context.settings.webhook_origins:
        state = "host_not_allowed"
    elif webhook.is_paused:
        state = "gone" if webhook.gone_at else "needs_secret"
    return WebhookView(
        id=webhook.id, url=webhook.url, events=webhook.events, state=state, created_at=webhook.created_at
    )
