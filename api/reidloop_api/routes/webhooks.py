from fastapi import APIRouter, Response

from reidloop_api.dependencies import ContextDep, ItemId, Number, PagingDep
from reidloop_api.guard import EventDep, needs
from reidloop_api.routing import BoundedRoute
from reidloop_services.access import roles
from reidloop_services.core.paging import Page
from reidloop_services.webhooks import service
from reidloop_services.webhooks.service import DeliveryView, NewWebhook, WebhookOptions, WebhookView

router = APIRouter(prefix="/webhooks", tags=["webhooks"], route_class=BoundedRoute)


@router.post("", status_code=201)
@needs(roles.CREATE_WEBHOOK)
def create_webhook(
    context: ContextDep, event: EventDep, options: WebhookOptions, response: Response
) -> NewWebhook:
    """Have events sent to a URL. The reply is the only place where the signing secret is ever shown."""
    webhook = service.create_webhook(context, options)
    event.target, response.headers["Cache-Control"] = str(webhook.id), "no-store"
    return webhook


@router.get("")
@needs(roles.READ_WEBHOOKS)
def list_webhooks(context: ContextDep, paging: PagingDep) -> Page[WebhookView]:
    """The webhooks, without their secrets."""
    return service.list_webhooks(context, paging)


@router.get("/{webhook_id}")
@needs(roles.READ_WEBHOOKS)
def get_webhook(context: ContextDep, webhook_id: Number) -> WebhookView:
    """One webhook, without its secret."""
    return service.get_webhook(context, webhook_id)


@router.delete("/{webhook_id}")
@needs(roles.DELETE_WEBHOOK)
def delete_webhook(context: ContextDep, webhook_id: Number) -> WebhookView:
    """Delete a webhook, with its secret and its deliveries."""
    return service.delete_webhook(context, webhook_id)


@router.post("/{webhook_id}/secret")
@needs(roles.RENEW_WEBHOOK)
def renew_webhook_secret(context: ContextDep, webhook_id: Number, response: Response) -> NewWebhook:
    """Make a new secret, and resume the webhook if it is paused. The old secret signs too for a day."""
    response.headers["Cache-Control"] = "no-store"
    return service.renew_secret(context, webhook_id)


@router.post("/{webhook_id}/test", status_code=202)
@needs(roles.SEND_WEBHOOK)
def test_webhook(context: ContextDep, webhook_id: Number) -> DeliveryView:
    """Send it the event `webhook.test`."""
    return service.queue_test(context, webhook_id)


@router.get("/{webhook_id}/deliveries")
@needs(roles.READ_WEBHOOKS)
def list_deliveries(context: ContextDep, webhook_id: Number, paging: PagingDep) -> Page[DeliveryView]:
    """Its events of the last 30 days, newest first, with what the receiver answered."""
    return service.list_deliveries(context, webhook_id, paging)


@router.post("/{webhook_id}/deliveries/{delivery_id}/retry", status_code=202)
@needs(roles.SEND_WEBHOOK)
def retry_delivery(context: ContextDep, webhook_id: Number, delivery_id: ItemId) -> DeliveryView:
    """Send an event again now, under the same `webhook-id`."""
    return service.retry_delivery(context, webhook_id, delivery_id)
