"""Telling the database that a consumer is alive, and on which device it runs its stages."""

import multiprocessing
import os
import socket
import threading
from multiprocessing.connection import Connection

import structlog

from reidloop_services.context import Context
from reidloop_services.monitoring.workers import BEAT_SECONDS, Consumer, beat, sign_off


def send_heartbeats(context: Context, queue: str, stopping: threading.Event) -> None:
    device = _ask_a_child() if queue == "gpu" else _describe_cpu()
    consumer = Consumer(socket.gethostname(), os.getpid(), queue, device)
    while not stopping.is_set():
        try:
            beat(context, consumer)
        except Exception as error:  # the database may be restarting
            structlog.get_logger().warning("heartbeat not written", error=str(error))
        stopping.wait(BEAT_SECONDS)
    sign_off(context, consumer)


def _ask_a_child() -> str:
    """The fork server has torch loaded, and whatever CUDA allocates goes with its child."""
    processes = multiprocessing.get_context("forkserver")
    answer, sender = processes.Pipe(duplex=False)
    with answer:
        try:
            with sender:
                processes.Process(target=_send_device, args=[sender], daemon=True).start()
            return str(answer.recv())
        except (EOFError, OSError):
            return "Unknown: the log has the cause"


def _send_device(sender: Connection) -> None:
    import torch

    if torch.cuda.is_available():
        gpu = torch.cuda.get_device_properties()
        sender.send(f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB")
    else:
        sender.send(_describe_cpu())


def _describe_cpu() -> str:
    cores = len(os.sched_getaffinity(0))
    return f"CPU, {cores} core{'s' * (cores > 1)}"
