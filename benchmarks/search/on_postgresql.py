"""A PostgreSQL server with pgvector from conda-forge, and a real API process that uses it."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import psycopg
import rattler
from pydantic import SecretStr

from benchmarks.search.deployment import HOST
from benchmarks.search.vector_service import VectorService
from reidloop import Client, ReidloopError
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.named import DEFAULT
from reidloop_engine.starter.weights import load_starter
from reidloop_services.access.keys import new_secret
from reidloop_services.core.db.migrations import migrate
from reidloop_services.core.settings import Settings
from reidloop_services.models.recipes import dump_recipe
from reidloop_services.models.tables import Version

START_SECONDS = 180
# Room for pgvector to build and hold a million vectors' index. Commits are flushed, as by default.
TUNING = ("shared_buffers=4GB", "maintenance_work_mem=4GB", "max_wal_size=8GB")


@dataclass(frozen=True)
class Installation:
    database_url: str
    services: VectorService  # in this process, on the same database and store
    admin: Client
    process: psutil.Process
    port: int
    key: str  # a stored one, which costs each request a look-up

    @contextmanager
    def poster(self, content_type: str) -> Iterator[Callable[[str, bytes], bytes]]:
        """On a connection of its own, and with little work, since the clients share the server's cores."""
        headers = {"Authorization": f"Bearer {self.key}", "Content-Type": content_type}

        def post(path: str, body: bytes) -> bytes:
            connection.request("POST", path, body, headers)
            response = connection.getresponse()
            reply = response.read()
            if response.status >= 300:
                raise RuntimeError(f"{path} failed: {reply!r}")
            return reply

        with closing(HTTPConnection(HOST, self.port)) as connection:
            yield post


@contextmanager
def database(folder: Path) -> Iterator[tuple[str, VectorService]]:
    """Its address and services. A new folder gets a live version of the starter, and an empty gallery."""
    with _postgresql(folder) as url:
        is_new = not (home := folder / "home").exists()
        services = VectorService(Settings.model_construct(home=home, database_url=SecretStr(url)))
        try:
            migrate(services.context.db)
            if is_new:
                services.create()
                weights = load_starter(Pretrained()).to_bytes()
                weights_key = services.context.store.put_bytes("models/1.safetensors", weights)
                with services.context.db.write() as session:
                    live = session.get_one(Version, 1)
                    live.recipe, live.weights_key = dump_recipe(DEFAULT), weights_key
            yield url, services
        finally:
            services.context.db.engine.dispose()


@contextmanager
def installation(kept: Path | None = None) -> Iterator[Installation]:
    """It has no worker. Unless a folder is given to keep it in, it is a new one."""
    with ExitStack() as stack:
        folder = kept or Path(stack.enter_context(TemporaryDirectory()))
        url, services = stack.enter_context(database(folder))
        home = services.context.settings.home
        port, key = _free_port(), new_secret()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("REIDLOOP_")}
        environment |= {
            "REIDLOOP_DATABASE_URL": url,
            "REIDLOOP_ADMIN_KEY": key,
            "REIDLOOP_SERVING_RUNTIME": "torch",
        }
        serve = [sys.executable, "-m", "reidloop", "serve", "--no-worker", f"--home={home}", f"--port={port}"]
        admin = stack.enter_context(Client(f"http://{HOST}:{port}", key))
        api = stack.enter_context(_running(serve, folder, lambda: [*admin.galleries()], env=environment))
        stored_key = admin.create_key("benchmark", "admin")["key"]
        yield Installation(url, services, admin, psutil.Process(api.pid), port, stored_key)


@contextmanager
def _postgresql(folder: Path) -> Iterator[str]:
    async def install() -> None:
        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], ["postgresql", "pgvector"], virtual_packages=virtual)
        await rattler.install(records, folder / "prefix", show_progress=False)

    programs, data, port = folder / "prefix" / "bin", folder / "data", _free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    if not data.exists():
        asyncio.run(install())
        data.mkdir()
        if user:
            folder.chmod(0o755)
            shutil.chown(data, user)
        create = [f"{programs}/initdb", f"-D{data}", "-Ureidloop", "-Atrust", "-EUTF8", "--no-sync"]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL, cwd=folder, user=user)
    serve = [f"{programs}/postgres", f"-D{data}", f"-h{HOST}", f"-p{port}", "-k", ""]
    url = f"postgresql://reidloop@{HOST}:{port}/postgres"
    with _running(
        [*serve, *(f"--{one}" for one in TUNING)], folder, lambda: psycopg.connect(url).close(), user=user
    ):
        yield url


@contextmanager
def _running(
    command: list[str],
    folder: Path,
    check: Callable[[], object],
    env: Mapping[str, str] | None = None,
    user: str | None = None,
) -> Iterator[subprocess.Popen[bytes]]:
    with (
        (folder / "log").open("a") as log,
        subprocess.Popen(
            command, stdout=log, stderr=log, cwd=folder if user else None, env=env, user=user
        ) as process,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while process.poll() is None and time.monotonic() < deadline:
                with suppress(ReidloopError, psycopg.OperationalError):
                    check()
                    break
                time.sleep(0.2)
            else:
                raise RuntimeError(f"{command[0]} did not start:\n{(folder / 'log').read_text()}")
            yield process
        finally:
            process.send_signal(signal.SIGINT)


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])
