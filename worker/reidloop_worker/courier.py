"""Sending webhooks beside the control consumer. Each has its own thread, so nothing waits for a receiver."""

import threading

import structlog

from reidloop_services.core.context import Context
from reidloop_services.webhooks.sending import send_next, webhooks_due

POLL_SECONDS = 1


def deliver_webhooks(context: Context, stopping: threading.Event) -> None:
    busy: dict[int, threading.Thread] = {}
    pause: float = POLL_SECONDS
    while not stopping.wait(pause):
        busy = {webhook_id: thread for webhook_id, thread in busy.items() if thread.is_alive()}
        try:
            for webhook_id in webhooks_due(context) - busy.keys():
                busy[webhook_id] = threading.Thread(
                    target=_send_all, args=(context, webhook_id, stopping), daemon=True
                )
                busy[webhook_id].start()
            pause = POLL_SECONDS
        except Exception as error:  # the database may be restarting
            structlog.get_logger().warning("webhooks not read", error=repr(error))
            pause = context.settings.sweep_seconds


def _send_all(context: Context, webhook_id: int, stopping: threading.Event) -> None:
    """It ends at the first failure, so a receiver in trouble gets one request a poll at most."""
    try:
        while not stopping.is_set() and send_next(context, webhook_id):
            pass
    except Exception as error:
        structlog.get_logger().warning("webhook not sent", webhook=webhook_id, error=repr(error))
