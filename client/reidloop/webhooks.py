"""The client's methods for webhooks."""

from collections.abc import Iterator, Sequence
from typing import cast

from reidloop.connection import Connection, given, route
from reidloop.types import Delivery, NewWebhook, Webhook


class WebhookMethods:
    _api: Connection

    def create_webhook(self, url: str, events: Sequence[str] | None = None) -> NewWebhook:
        """By default for every event. The reply's `secret` is never shown again."""
        chosen = [events] if isinstance(events, str) else events
        return cast(NewWebhook, self._api.call("POST", route("webhooks"), json=given(url=url, events=chosen)))

    def webhooks(self) -> Iterator[Webhook]:
        return self._api.pages(route("webhooks"))

    def webhook(self, webhook_id: int) -> Webhook:
        return cast(Webhook, self._api.call("GET", route("webhooks", webhook_id)))

    def delete_webhook(self, webhook_id: int) -> Webhook:
        return cast(Webhook, self._api.call("DELETE", route("webhooks", webhook_id)))

    def renew_webhook_secret(self, webhook_id: int) -> NewWebhook:
        """It also resumes a paused webhook. The old secret signs too for a day."""
        return cast(NewWebhook, self._api.call("POST", route("webhooks", webhook_id, "secret")))

    def test_webhook(self, webhook_id: int) -> Delivery:
        """Have the event `webhook.test` sent."""
        return cast(Delivery, self._api.call("POST", route("webhooks", webhook_id, "test")))

    def deliveries(self, webhook_id: int) -> Iterator[Delivery]:
        """Newest first."""
        return self._api.pages(route("webhooks", webhook_id, "deliveries"))

    def retry_delivery(self, webhook_id: int, delivery_id: int) -> Delivery:
        path = route("webhooks", webhook_id, "deliveries", delivery_id, "retry")
        return cast(Delivery, self._api.call("POST", path))
