"""The starter's search over HTTP, against bare PyTorch: alone, with 16 clients, and beside an update.

python -m benchmarks.search.http
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import httpx
import numpy as np
import torch
import typer

from benchmarks import machine
from benchmarks.search.deployment import GALLERY, HOST, Service, serving
from benchmarks.speed.measuring import seconds
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.gpu import processor_has_bfloat16
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.networks.transformer import use_plain_attention
from reidloop_engine.recipes.named import DEFAULT
from reidloop_engine.starter.weights import load_starter

CLIENTS = 16
ROUNDS, SEARCHES, SEARCHES_EACH = (
    4,
    75,
    6,
)  # rounds alternate with the baseline, since a machine's pace drifts
PAUSE_SECONDS = 0.05


class Searches:
    """With a stored key. The bodies are made beforehand, since the clients share the server's cores."""

    def __init__(self, service: Service) -> None:
        self.port, self.path = service.port, f"/v1/galleries/{GALLERY}/search"
        key = {"Authorization": f"Bearer {service.admin.create_key('benchmark', 'search')['key']}"}
        forms = (
            httpx.Request("POST", self.path, headers=key, files={"image": GeneratedSite(0).photo(person)})
            for person in range(SEARCHES)
        )
        self.requests = [(form.read(), dict(form.headers)) for form in forms]

    def in_turn(self, count: int, pause: float = 0) -> list[float]:
        """Each one's seconds."""
        taken = []
        with closing(HTTPConnection(HOST, self.port)) as connection:
            for number in range(count):
                time.sleep(pause)
                began = time.perf_counter()
                connection.request("POST", self.path, *self.requests[number % len(self.requests)])
                response = connection.getresponse()
                reply = response.read()
                taken.append(time.perf_counter() - began)
                if response.status != 200:
                    raise RuntimeError(f"A search failed: {reply!r}")
        return taken

    def together(self) -> float:
        """The seconds for each search."""
        with ThreadPoolExecutor(CLIENTS) as pool:
            taken = seconds(lambda: list(pool.map(self.in_turn, [SEARCHES_EACH] * CLIENTS)))
        return taken / (CLIENTS * SEARCHES_EACH)


@torch.inference_mode()
def bare_passes(embedder: Embedder, images: int, count: int) -> list[float]:
    """Each one's seconds for an image, on the CPU."""
    batch = torch.rand(images, 3, DEFAULT.network.height, DEFAULT.network.width)
    return [seconds(lambda: embedder(batch)) / images for _ in range(count)]


def start_training(service: Service) -> None:
    with TemporaryDirectory() as folder:
        site = GeneratedSite(1, people=40, shots=1).write(Path(folder))
        endless = {"style.steps": 1, "train.steps": 100_000}
        job = service.admin.upload(site, "site", recipe="default", overrides=endless, fresh=True)
    while not any(stage["name"] == "train" and stage["progress"] for stage in job["stages"]):
        time.sleep(0.5)
        if error := (job := service.admin.job(job["id"]))["error"]:
            raise RuntimeError(error["detail"])


def report(case: str, taken: list[float], bare: float) -> None:
    middle, worst = np.percentile(taken, [50, 99])
    typer.echo(
        f"{case}: median {1000 * middle:.1f} ms, {middle / bare:.2f}x the bare pass; "
        f"99th percentile {1000 * worst:.1f} ms, {worst / middle:.1f}x the median."
    )


def measure_idle(service: Service, searches: Searches, embedder: Embedder) -> float:
    """Gives the seconds of a bare pass."""
    bare, alone, bare_batched, halved, together, used = [], [], [], [], [], 0.0
    bare_used = 0.0
    for _ in range(ROUNDS):
        bare += bare_passes(embedder, 1, 10)
        alone += searches.in_turn(SEARCHES)
        bare_used -= time.process_time()
        bare_batched += bare_passes(embedder, CLIENTS, 2)
        bare_used += time.process_time()
        if processor_has_bfloat16():
            with torch.autocast("cpu", torch.bfloat16):
                halved += bare_passes(embedder, CLIENTS, 3)
        used -= service.cpu_seconds()
        together.append(searches.together())
        used += service.cpu_seconds()
    one, batched, served = (float(np.median(taken)) for taken in (bare, bare_batched, together))
    typer.echo(f"Bare pass: {1000 * one:.1f} ms for one image, {1 / batched:.1f} images/s in {CLIENTS}s.")
    report("One client", alone, one)
    typer.echo(
        f"{CLIENTS} clients: {1 / served:.1f} searches/s, {batched / served:.0%} of the bare batched pass."
    )
    typer.echo(
        f"CPU time: {1000 * used / (ROUNDS * CLIENTS * SEARCHES_EACH):.1f} ms of the service's for a search, "
        f"and {1000 * bare_used / (CLIENTS * len(bare_batched)):.1f} ms for an image of the bare pass."
    )
    if halved:
        typer.echo(f"That is {np.median(halved) / served:.0%} of a bare batched pass in bfloat16.")
    return one


def measure_training(service: Service, searches: Searches, bare: float) -> None:
    def workers_seconds() -> float:
        return service.cpu_seconds() - float(sum(service.process.cpu_times()[:2]))

    before, began = workers_seconds(), time.perf_counter()
    report("Beside an update", searches.in_turn(2 * SEARCHES, PAUSE_SECONDS), bare)
    cores = (workers_seconds() - before) / (time.perf_counter() - began)
    typer.echo(f"With {1000 * PAUSE_SECONDS:.0f} ms between searches, the update had {cores:.1f} cores.")


def main(
    items: int = 100_000,
    runtime: Annotated[str, typer.Option(help="REIDLOOP_SERVING_RUNTIME.")] = "",
    niceness: Annotated[str, typer.Option(help="REIDLOOP_UPDATE_NICENESS.")] = "",
    update: Annotated[bool, typer.Option(help="Also search while an update trains.")] = True,
) -> None:
    embedder = load_starter(Pretrained())
    use_plain_attention(embedder)
    settings = {"REIDLOOP_SERVING_RUNTIME": runtime, "REIDLOOP_UPDATE_NICENESS": niceness}
    settings["REIDLOOP_SEARCH_SECONDS"] = "60"  # On a busy machine, a slow search is a figure and no failure.
    with serving(embedder, items, settings) as service:
        searches = Searches(service)
        searches.in_turn(3)
        service.settle()
        typer.echo(f"{machine.processor()}; {items:,} items.")
        bare = measure_idle(service, searches, embedder)
        if update:
            start_training(service)
            measure_training(service, searches, bare)


if __name__ == "__main__":
    typer.run(main)
