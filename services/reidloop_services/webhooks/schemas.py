from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from reidloop_services.db.base import Json
from reidloop_services.webhooks.events import EVENTS, EventType
from reidloop_services.webhooks.tables import DeliveryState

WebhookState = Literal["active", "needs_secret", "gone", "host_not_allowed"]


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
