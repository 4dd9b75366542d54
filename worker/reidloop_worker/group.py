"""A consumer process for each queue, so that no queue waits for another."""

import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import structlog

STOP_SECONDS = 20


@contextmanager
def consumers(queues: Sequence[str]) -> Iterator[None]:
    """Keep the consumers running for the length of the block. They read the settings from the environment."""
    stopping = threading.Event()
    keepers = [threading.Thread(target=_keep_running, args=(queue, stopping)) for queue in queues]
    for keeper in keepers:
        keeper.start()
    try:
        yield
    finally:
        stopping.set()
        for keeper in keepers:
            keeper.join()


def _keep_running(queue: str, stopping: threading.Event) -> None:
    while not stopping.is_set():
        # The pipe closes even when we are killed. A group of its own keeps Ctrl-C from hitting a stage.
        # It stays in our session, since Linux shares the CPU evenly among sessions, whatever their niceness.
        command = [sys.executable, "-P", "-m", "reidloop_worker", queue]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=0
        ) as process:
            while process.poll() is None and not stopping.wait(1):
                pass
            if process.returncode is not None:
                structlog.get_logger().error("consumer exited", queue=queue, status=process.returncode)
            try:
                process.communicate(timeout=STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
        stopping.wait(1)
