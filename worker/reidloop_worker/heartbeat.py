"""Telling the database that a consumer is alive, and on which device it runs its stages."""

import os
import socket
import threading

import structlog

from reidloop_services.core.context import Context
from reidloop_services.ops.workers import BEAT_SECONDS, Consumer, beat, sign_off
from reidloop_worker.device import describe_device


def send_heartbeats(context: Context, queue: str, stopping: threading.Event) -> None:
    consumer = Consumer(socket.gethostname(), os.getpid(), queue, describe_device(queue))
    while not stopping.is_set():
        try:
            beat(context, consumer)
        except Exception as error:  # the database may be restarting
            structlog.get_logger().warning("heartbeat not written", error=str(error))
        stopping.wait(BEAT_SECONDS)
    sign_off(context, consumer)
