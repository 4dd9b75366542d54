"""Real PostgreSQL, Redis and S3 servers from conda-forge, on loopback."""

import asyncio
import os
import secrets
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import psycopg
import rattler
import redis

PACKAGES = ["postgresql", "redis-server", "minio-server"]
# It trusts nobody. By default each httpx client reads every authority's certificate, for a tenth of a second.
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.15)
    return value


def get(url, **options):
    return httpx.get(url, verify=NO_TLS, **options).raise_for_status()


def succeeds(call):
    with suppress(OSError, httpx.HTTPError, psycopg.OperationalError, redis.ConnectionError):
        call()
        return True
    return False


def freeze(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.suspend()


def thaw(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.resume()


def install(prefix, packages):
    """Packages come from rattler's cache after the first run."""

    async def solve_and_install():
        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=virtual)
        await rattler.install(records, prefix, show_progress=False)

    asyncio.run(solve_and_install())


class Server:
    """It can be stopped, and started again on the same port and data."""

    def __init__(self, name, spawn, check):
        self.name, self._spawn, self._check = name, spawn, check
        self._process = spawn()

    def wait(self):
        wait_for(lambda: succeeds(self._check), self.name)

    def stop(self, how=signal.SIGINT):  # for PostgreSQL, SIGTERM would wait for its clients
        self._process.send_signal(how)
        self._process.wait()

    @contextmanager
    def frozen(self):
        """Its connections stay open, and new ones are accepted, but nothing is answered."""
        family = [parent := psutil.Process(self._process.pid)]
        try:
            parent.suspend()
            family += parent.children(recursive=True)
            freeze(family)
            yield
        finally:
            thaw(family)

    @contextmanager
    def stopped(self, how):
        self.stop(how)
        try:
            yield
        finally:
            self._process = self._spawn()
            self.wait()


@dataclass(frozen=True)
class Servers:
    postgres_url: str
    redis_url: str
    s3_endpoint: str
    secret: str
    programs: Path | None = None
    postgres: Server | None = None
    broker: Server | None = None
    store: Server | None = None

    def environment(self, name, redis_database):
        """The settings of an installation with a database, a broker and a bucket of its own."""
        with psycopg.connect(f"{self.postgres_url}/postgres", autocommit=True) as connection:
            connection.execute(f'CREATE DATABASE "{name}"')
        return {
            "REIDLOOP_DATABASE_URL": f"{self.postgres_url}/{name}",
            "REIDLOOP_BROKER_URL": f"{self.redis_url}/{redis_database}",
            "REIDLOOP_S3_ENDPOINT": self.s3_endpoint,
            "REIDLOOP_S3_ACCESS_KEY": "reidloop",
            "REIDLOOP_S3_SECRET_KEY": self.secret,
            "REIDLOOP_S3_BUCKET": name,
            "REIDLOOP_S3_SECURE": "false",
        }


@contextmanager
def running_servers():
    with tempfile.TemporaryDirectory(prefix="reidloop-servers-") as folder, ExitStack() as stack:
        root, secret = Path(folder), secrets.token_hex(12)
        install(root / "prefix", PACKAGES)
        programs, log = root / "prefix" / "bin", stack.enter_context((root / "log").open("w"))

        def spawn(program, *arguments, **options):
            command = [programs / program, *arguments]
            return subprocess.Popen(command, stdout=log, stderr=log, cwd=root, **options)

        def start(program, check, *arguments, **options):
            server = Server(program, lambda: spawn(program, *arguments, **options), check)
            stack.callback(server.stop)
            return server

        data = root / "postgres"
        data.mkdir()
        owner = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root
        if owner:
            root.chmod(0o755)
            shutil.chown(data, owner["user"])
        initdb = spawn(
            "initdb", "-D", data, "-U", "reidloop", "-A", "trust", "-E", "UTF8", "--no-sync", **owner
        )
        assert initdb.wait() == 0, (root / "log").read_text()

        postgres_port, redis_port, s3_endpoint = free_port(), free_port(), f"127.0.0.1:{free_port()}"
        postgres_url = f"postgresql://reidloop@127.0.0.1:{postgres_port}"
        postgres = start(
            "postgres",
            lambda: psycopg.connect(f"{postgres_url}/postgres").close(),
            *("-D", data, "-h", "127.0.0.1", "-p", str(postgres_port), "-k", "", "-F"),
            **owner,
        )
        redis_url = f"redis://127.0.0.1:{redis_port}"
        broker = start(
            "redis-server",
            redis.Redis.from_url(redis_url).ping,
            *("--bind", "127.0.0.1", "--port", str(redis_port), "--save", ""),
        )
        minio = {"ROOT_USER": "reidloop", "ROOT_PASSWORD": secret, "UPDATE": "off", "BROWSER": "off"}
        store = start(
            "minio",
            lambda: get(f"http://{s3_endpoint}/minio/health/cluster"),
            *("server", root / "s3", "--address", s3_endpoint, "-S", root / "certs"),
            env=os.environ | {f"MINIO_{name}": value for name, value in minio.items()},
        )
        for server in (postgres, broker, store):
            server.wait()
        yield Servers(postgres_url, redis_url, s3_endpoint, secret, programs, postgres, broker, store)
