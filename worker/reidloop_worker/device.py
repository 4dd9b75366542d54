"""The device of a `gpu` worker. A child process examines it, so that whatever CUDA allocates goes with it."""

import multiprocessing
import os
from multiprocessing.connection import Connection

import structlog

from reidloop_engine.gpu import examine_gpu, may_have_gpu
from reidloop_services.core.errors import ConflictError

EXAMINING_SECONDS = 120


def require_gpu() -> None:
    """For the start of a worker that must not train on the CPU."""
    if fault := _in_a_child()[1]:
        raise ConflictError("no_gpu", f"REIDLOOP_REQUIRE_GPU is set, but no GPU can be used. {fault}")


def describe_device(queue: str) -> str:
    cores = len(os.sched_getaffinity(0))
    cpu = f"CPU, {cores} core{'s' * (cores > 1)}"
    if queue != "gpu" or not may_have_gpu():
        return cpu
    cards, fault = _in_a_child()
    if cards and fault:
        structlog.get_logger().warning("the GPU cannot be used, so the CPU trains", cause=fault)
        return f"{cpu}, since {cards} cannot be used"
    return cards or cpu


def _in_a_child() -> tuple[str, str | None]:
    processes = multiprocessing.get_context("spawn")
    answer, sender = processes.Pipe(duplex=False)
    child = processes.Process(target=_send_findings, args=[sender], daemon=True)
    with answer:
        try:
            with sender:
                child.start()
            if answer.poll(EXAMINING_SECONDS):
                cards, fault = answer.recv()
                return cards, fault
            child.kill()
        except (EOFError, OSError):
            pass
    return "the GPU", "The check of the GPU crashed or hung. The log may have the cause."


def _send_findings(sender: Connection) -> None:
    gpu = examine_gpu()
    sender.send((gpu.cards, gpu.explanation))
