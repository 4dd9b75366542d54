"""One queue's consumer: `python -m reidloop_worker QUEUE`. It stops when its standard input closes."""

import os
import signal
import socket
import sys
import threading

from reidloop_worker import lasting_imports

with lasting_imports():
    from celery.signals import worker_shutting_down

    from reidloop_services.core.context import Context
    from reidloop_services.core.logs import configure_logging
    from reidloop_services.core.settings import load_settings
    from reidloop_worker.background import (
        CameraWatcher,
        GraphExporter,
        Grouper,
        Sweeper,
        deliver_webhooks,
        send_heartbeats,
    )
    from reidloop_worker.broker import TASK, Broker
    from reidloop_worker.supervisor import Supervisor


def consume(queue: str) -> None:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    settings = load_settings()
    configure_logging(settings)
    broker = Broker(settings)
    context = Context.open(settings, broker.send)
    supervisor = Supervisor(context, queue)

    def run_stage(stage_id: int) -> None:
        supervisor.run(stage_id)

    broker.app.task(name=TASK)(run_stage)
    worker_shutting_down.connect(lambda **_: supervisor.stopping.set(), weak=False)
    threading.Thread(target=send_heartbeats, args=(context, queue, supervisor.stopping), daemon=True).start()
    threading.Thread(target=supervisor.tend_fork_server, daemon=True).start()
    if queue == "control":
        threading.Thread(target=Sweeper(context, broker).run, args=[supervisor.stopping], daemon=True).start()
        threading.Thread(target=GraphExporter(context).run, args=[supervisor.stopping], daemon=True).start()
        threading.Thread(target=deliver_webhooks, args=(context, supervisor.stopping), daemon=True).start()
        threading.Thread(target=Grouper(context, supervisor.stopping).run, daemon=True).start()
        threading.Thread(target=CameraWatcher(context, supervisor.stopping).run, daemon=True).start()
    broker.app.Worker(
        hostname=f"{queue}-{os.getpid()}@{socket.gethostname()}",
        queues=[queue],
        # Prefork children cannot start processes, and the SQLite transport needs the solo pool.
        pool="solo" if broker.is_sqlite else "threads",
        concurrency=1,
        loglevel="WARNING",
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()


def _stop_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    consume(sys.argv[1])
