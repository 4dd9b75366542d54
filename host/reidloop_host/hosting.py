"""Putting the API, the broker and the workers together, which none of them may do for the others."""

import fcntl
import signal
import socket
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

import structlog
import uvicorn

from reidloop.errors import ReidloopError
from reidloop_host.explaining import explained
from reidloop_services.access.keys import admin_key
from reidloop_services.core.context import Context
from reidloop_services.core.db import migrations
from reidloop_services.core.db.database import Database
from reidloop_services.core.logs import configure_logging
from reidloop_services.core.objects import require_finished_restore
from reidloop_services.core.settings import load_settings
from reidloop_services.jobs.kinds import QUEUES
from reidloop_services.updates.starter import providing_starter
from reidloop_worker import lasting_imports
from reidloop_worker.broker import Broker
from reidloop_worker.device import require_gpu
from reidloop_worker.group import consumers


def serve(host: str, port: int, *, with_workers: bool) -> None:
    context, broker = _open()
    with _starting("settings"):
        key = admin_key(context.settings)
    _check_gpu(context, QUEUES if with_workers else ())
    # Listening comes before the slow imports, so that an early request waits and is not refused.
    with _starting("host and port"):
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
        # asyncio sets this only on sockets of its own. Without it, each reply waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with (
        listener,
        _running(QUEUES if with_workers else ()),
        providing_starter(context, may_download=with_workers) as wait_for_starter,
    ):
        key_in = "REIDLOOP_ADMIN_KEY" if context.settings.admin_key else context.settings.home / "admin.key"
        url = f"http://{host}:{listener.getsockname()[1]}"
        structlog.get_logger().info("serving", url=url, key_in=str(key_in))
        with lasting_imports():
            from reidloop_api.app import create_app  # `worker` has no use for it
            from reidloop_api.background import load_live_version

            app = create_app(context, key, broker.ping)
        wait_for_starter()
        load_live_version(app.state.models)
        config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=10)
        uvicorn.Server(config).run([listener])


def work(queues: Sequence[str]) -> None:
    if unknown := [queue for queue in queues if queue not in QUEUES]:
        raise ReidloopError(f"There is no queue {unknown[0]!r}. Choose from: {', '.join(QUEUES)}.")
    context, _ = _open()
    _check_gpu(context, queues)
    # Only the `gpu` workers are sure to have the pretrained folder, or a way to the model hub.
    starter = providing_starter(context, may_download=True) if "gpu" in queues else nullcontext()
    with _running(queues), starter:
        structlog.get_logger().info("working", queues=",".join(queues))
        signal.pause()


def migrate() -> None:
    with _starting("database"):
        migrations.migrate(Database(load_settings()))


def connect() -> tuple[Context, Broker]:
    """It asks no server anything yet."""
    with _starting("settings"):
        settings = load_settings()
        configure_logging(settings)
        broker = Broker(settings)
        return Context.open(settings, broker.send), broker


def _open() -> tuple[Context, Broker]:
    context, broker = connect()
    with _starting("database"):
        if context.db.is_sqlite:
            migrations.migrate(context.db)
        migrations.require_current_schema(context.db)
    with _starting("object store"):
        context.store.prepare()
        require_finished_restore(context.store)
    with _starting("broker"):
        if broker.is_sqlite:  # kombu makes its tables and queues with no lock
            with (context.settings.make_home() / "broker.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                broker.ping()
        elif cause := broker.outage():  # search needs no broker, and workers go on trying it
            structlog.get_logger().warning("the broker does not answer; jobs wait for it", cause=cause)
    return context, broker


def _check_gpu(context: Context, queues: Sequence[str]) -> None:
    if context.settings.require_gpu and "gpu" in queues:
        with _starting("GPU"):
            require_gpu()


def _starting(part: str) -> AbstractContextManager[None]:
    return explained(f"Cannot start; check the {part}.")


@contextmanager
def _running(queues: Sequence[str]) -> Iterator[None]:
    """Until SIGINT or SIGTERM, which uvicorn raises again once it has shut down."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), consumers(queues):
        yield
