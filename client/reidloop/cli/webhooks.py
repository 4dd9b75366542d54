"""`webhooks`."""

from collections.abc import Sequence
from itertools import islice
from typing import Annotated

import typer

from reidloop.cli.output import AsJson, emit, say, table
from reidloop.cli.views import short_time
from reidloop.client import Client
from reidloop.types import Delivery, NewWebhook, Webhook

webhooks = typer.Typer(help="Tell other programs when a version is promoted or held, or a job ends.")


@webhooks.callback(invoke_without_command=True)
def default(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_webhooks(as_json)


@webhooks.command("list")
def list_webhooks(as_json: AsJson = False) -> None:
    """List the webhooks, without their secrets."""
    with Client() as client:
        emit(list(client.webhooks()), as_json, _show_webhooks)


@webhooks.command()
def create(
    url: Annotated[str, typer.Argument(help="Its host must be in the service's REIDLOOP_WEBHOOK_HOSTS.")],
    event: Annotated[
        list[str] | None,
        typer.Option(
            help="version.promoted, version.held, job.ended or camera.drifted; repeatable. Default: all."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Create a webhook, and print its signing secret this once."""
    with Client() as client:
        emit(client.create_webhook(url, event), as_json, _show_secret)


@webhooks.command("test")
def send_test(webhook_id: int, as_json: AsJson = False) -> None:
    """Send a webhook the event webhook.test."""
    with Client() as client:
        emit(client.test_webhook(webhook_id), as_json, lambda one: _show_queued(webhook_id, one))


@webhooks.command()
def deliveries(
    webhook_id: int, limit: Annotated[int, typer.Option(min=1)] = 100, as_json: AsJson = False
) -> None:
    """List a webhook's events, newest first, with what the receiver answered."""
    with Client() as client:
        emit(list(islice(client.deliveries(webhook_id), limit)), as_json, _show_deliveries)


@webhooks.command()
def retry(webhook_id: int, delivery_id: int, as_json: AsJson = False) -> None:
    """Send an event again now."""
    with Client() as client:
        emit(
            client.retry_delivery(webhook_id, delivery_id), as_json, lambda one: _show_queued(webhook_id, one)
        )


@webhooks.command()
def renew(webhook_id: int, as_json: AsJson = False) -> None:
    """Print a new secret, and resume the webhook if it is paused. The old secret signs too for a day."""
    with Client() as client:
        emit(client.renew_webhook_secret(webhook_id), as_json, _show_secret)


@webhooks.command()
def delete(webhook_id: int, as_json: AsJson = False) -> None:
    """Delete a webhook, with its secret and its deliveries."""
    with Client() as client:
        emit(client.delete_webhook(webhook_id), as_json, lambda _: say(f"Deleted webhook {webhook_id}."))


def _show_secret(webhook: NewWebhook) -> None:
    say(f"This is the secret of webhook {webhook['id']}. Keep it now: it is never shown again.", aside=True)
    say(webhook["secret"])


def _show_queued(webhook_id: int, delivery: Delivery) -> None:
    say(f"Delivery {delivery['id']} is queued. `reidloop webhooks deliveries {webhook_id}` has the answer.")


def _show_webhooks(found: Sequence[Webhook]) -> None:
    rows = ([one["id"], one["url"], ", ".join(one["events"]), one["state"]] for one in found)
    table(["webhook", "url", "events", "state"], rows)


def _show_deliveries(found: Sequence[Delivery]) -> None:
    def row(one: Delivery) -> list[object]:
        made, due = short_time(one["created_at"]), short_time(one["next_attempt_at"])
        return [one["id"], made, one["event"], one["state"], one["attempts"], one["outcome"], due]

    table(["delivery", "time", "event", "state", "attempts", "last answer", "next attempt"], map(row, found))
