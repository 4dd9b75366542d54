from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from pydantic import Field

from reidloop_api.dashboard.rendering import render
from reidloop_api.dashboard.routing import PageRoute, RowsDep, go_to
from reidloop_api.dependencies import ContextDep, ItemId, Number
from reidloop_api.guard import EventDep, needs
from reidloop_services.access import roles
from reidloop_services.webhooks import service
from reidloop_services.webhooks.service import WebhookOptions
from reidloop_services.webhooks.tables import EventType

router = APIRouter(prefix="/ui/webhooks", route_class=PageRoute)


class WebhookForm(WebhookOptions):
    events: list[EventType] = Field(max_length=100)  # no tick must not mean all


@router.get("")
@needs(roles.READ_WEBHOOKS)
def webhooks(request: Request, context: ContextDep, rows: RowsDep) -> Response:
    hosts = sorted(context.settings.webhook_origins)
    return render(request, "webhooks.html", page=service.list_webhooks(context, rows), hosts=hosts)


@router.post("")
@needs(roles.CREATE_WEBHOOK)
def create(
    request: Request, context: ContextDep, event: EventDep, options: Annotated[WebhookForm, Form()]
) -> Response:
    webhook = service.create_webhook(context, options)
    event.target = str(webhook.id)
    return render(request, "new_secret.html", webhook=webhook)


@router.get("/{webhook_id}")
@needs(roles.READ_WEBHOOKS)
def webhook(request: Request, context: ContextDep, webhook_id: Number, rows: RowsDep) -> Response:
    page = service.list_deliveries(context, webhook_id, rows)
    return render(request, "webhook.html", webhook=service.get_webhook(context, webhook_id), page=page)


@router.post("/{webhook_id}/secret")
@needs(roles.RENEW_WEBHOOK)
def renew(request: Request, context: ContextDep, webhook_id: Number) -> Response:
    return render(request, "new_secret.html", webhook=service.renew_secret(context, webhook_id))


@router.post("/{webhook_id}/test")
@needs(roles.SEND_WEBHOOK)
def test(context: ContextDep, webhook_id: Number) -> Response:
    service.queue_test(context, webhook_id)
    return go_to(f"/ui/webhooks/{webhook_id}")


@router.post("/{webhook_id}/deliveries/{delivery_id}/retry")
@needs(roles.SEND_WEBHOOK)
def retry(context: ContextDep, webhook_id: Number, delivery_id: ItemId) -> Response:
    service.retry_delivery(context, webhook_id, delivery_id)
    return go_to(f"/ui/webhooks/{webhook_id}")


@router.post("/{webhook_id}/delete")
@needs(roles.DELETE_WEBHOOK)
def delete(context: ContextDep, webhook_id: Number) -> Response:
    service.delete_webhook(context, webhook_id)
    return go_to("/ui/webhooks")
