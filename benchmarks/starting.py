"""What the embedded service costs to start and to keep, and what the commands beside it cost.

python -m benchmarks.starting EARLIER_CHECKOUT .

It imports no torch, since a library's pages count for less in each process that shares them.
"""

import compileall
import os
import resource
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import typer

from benchmarks.results import table
from reidloop import Client, ReidloopError
from reidloop.galleries import VectorItem
from reidloop_engine.data.generated import GeneratedSite

PACKAGES = ("api", "client", "engine", "host", "migrations", "services", "worker")
PHOTO = GeneratedSite(0).photo(0)
REST_SECONDS = 12  # longer than the sweeper's pause, after which more work may start
IDLE_CORES, LONGEST_SECONDS = 0.15, 600
Figures = dict[str, float]


class Installation:
    def __init__(self, checkout: Path, folder: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.folder, url, key = folder, f"http://127.0.0.1:{self.port}", secrets.token_hex(24)
        self.client = Client(url, key)
        self.environment = {name: one for name, one in os.environ.items() if not name.startswith("REIDLOOP_")}
        self.environment |= {"REIDLOOP_HOME": str(folder / "home"), "REIDLOOP_ADMIN_KEY": key}
        self.environment |= {"REIDLOOP_URL": url, "REIDLOOP_API_KEY": key}
        packages = [str(checkout.resolve() / name) for name in PACKAGES]
        self.environment["PYTHONPATH"] = os.pathsep.join(packages)
        for package in packages:
            compileall.compile_dir(package, quiet=1)  # as an install does

    def start(self, *arguments: str) -> psutil.Popen:
        command = [sys.executable, "-m", "reidloop", *arguments]
        return psutil.Popen(command, env=self.environment, cwd=self.folder, stdout=subprocess.DEVNULL)

    @contextmanager
    def serving(self) -> Iterator[psutil.Process]:
        with self.start("serve", f"--port={self.port}") as service:
            try:
                yield service
            finally:
                service.terminate()

    def seconds_of(self, *arguments: str) -> float:
        """The CPU time of a command that must succeed."""
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        if self.start(*arguments).wait(LONGEST_SECONDS):
            raise RuntimeError(f"reidloop {' '.join(arguments)} failed.")
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def family(service: psutil.Process) -> list[psutil.Process]:
    return [service, *service.children(recursive=True)]


def cpu_seconds(service: psutil.Process) -> float:
    """Of all its processes, with those that have ended."""
    total = 0.0
    for process in family(service):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def seconds_until_rest(service: psutil.Process) -> float:
    """A process that waits for a core is busy too."""
    quiet: list[float] = []
    for _ in range(LONGEST_SECONDS):
        before = cpu_seconds(service)
        time.sleep(1)
        with suppress(psutil.NoSuchProcess):
            waits = any(one.status() == psutil.STATUS_RUNNING and one.nice() for one in family(service))
            quiet = [] if waits or cpu_seconds(service) - before > IDLE_CORES else [*quiet, before]
        if len(quiet) == REST_SECONDS:
            return quiet[0]
    raise TimeoutError("The service does not come to rest.")


def measure_start(name: str, client: Client, service: psutil.Process, *, is_first: bool) -> Figures:
    began = time.monotonic()
    while True:
        with suppress(ReidloopError):
            client.model()
            break
        if service.status() == psutil.STATUS_ZOMBIE or time.monotonic() - began > LONGEST_SECONDS:
            raise RuntimeError("The service did not start.")
        time.sleep(0.1)
    if is_first:
        client.put_gallery("few")
        client.enrol("few", PHOTO, person_id="one")
    client.search("few", PHOTO)
    return {
        f"{name}: seconds until a search by image is answered": time.monotonic() - began,
        f"{name}: CPU seconds until then": cpu_seconds(service),
        f"{name}: CPU seconds until rest": seconds_until_rest(service),
        f"{name}: PSS at rest, in MB": sum(one.memory_full_info().pss for one in family(service)) / 1e6,
        f"{name}: processes at rest": len(family(service)),
    }


def measure_first_job(client: Client, service: psutil.Process) -> Figures:
    """Whatever a worker did not load at its start, it loads now."""
    began, before = time.monotonic(), cpu_seconds(service)
    client.wait(client.erase("one", gallery="few"))
    return {
        "The first job, an erasure: seconds": time.monotonic() - began,
        "The first job: CPU seconds": cpu_seconds(service) - before,
    }


def measure_commands(installation: Installation, service: psutil.Process, items: int, runs: int) -> Figures:
    client, random = installation.client, np.random.default_rng(0)
    embedded = client.embed([PHOTO])
    client.put_gallery("many")
    for start in range(0, items, 1000):
        vectors = random.normal(size=(min(1000, items - start), len(embedded["embeddings"][0])))
        batch = [VectorItem(vector=one, person_id=str(n // 10)) for n, one in enumerate(vectors, start)]
        client.enrol_vectors("many", batch, model_version=embedded["model_version"])
    seconds_until_rest(service)

    def export() -> tuple[float, float]:
        before = sum(service.cpu_times()[:2])
        own = installation.seconds_of("gallery", "export-vectors", "many", "--out=vectors.jsonl")
        return own, own + sum(service.cpu_times()[:2]) - before

    own, whole = zip(*(export() for _ in range(runs)), strict=True)
    return {
        **{
            f"`{command}`: CPU seconds": median(
                installation.seconds_of(*command.split()) for _ in range(runs)
            )
            for command in ("--help", "jobs list", "doctor")
        },
        "`export-vectors`: CPU seconds": median(own),
        "`export-vectors`: CPU seconds, with the API's": median(whole),
    }


def measure(checkout: Path, items: int, runs: int) -> Figures:
    with TemporaryDirectory() as folder:
        installation = Installation(checkout, Path(folder))
        with installation.client as client:
            with installation.serving() as service:
                figures = measure_start("First start", client, service, is_first=True)
            with installation.serving() as service:
                figures |= measure_start("Later start", client, service, is_first=False)
                figures |= measure_first_job(client, service)
                return figures | measure_commands(installation, service, items, runs)


def main(checkouts: list[Path], items: int = 30_000, runs: int = 3) -> None:
    """Measure each checkout's code in this environment. The starter's backbone must be downloaded already."""
    measured = [measure(checkout, items, runs) for checkout in checkouts]
    rows = (
        [name, *(f"{one[name]:,.2f}" for one in measured), f"{measured[-1][name] / first:.0%}"]
        for name, first in measured[0].items()
    )
    typer.echo(table(["", *map(str, checkouts), "Last against first"], rows))


if __name__ == "__main__":
    typer.run(main)
