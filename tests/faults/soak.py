"""`python -m tests.faults.soak`: updates under steady search. It exits 1 if the service has grown."""

import itertools
import sqlite3
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import redis
import typer

from reidloop_engine.data.generated import GeneratedSite
from reidloop_services.jobs.kinds import QUEUES
from tests.faults.user import RECIPE
from tests.support.deployment import Deployment, forget_outside_settings
from tests.support.servers import running_servers

SITES = 2  # later updates bring new footage of these, so that each is as much work as the last
WARM_UPDATES = 5  # by then an API process holds as many versions as it ever will
SEARCH_PAUSE_SECONDS = 0.25
REST_SECONDS = 3  # for a round of the sweeper
MEMORY_SLACK, HANDLE_SLACK = 1.05, 10  # allocators and connection pools keep their high-water marks


class Holdings(NamedTuple):
    memory_mib: int
    handles: int
    threads: int
    processes: int
    broker_rows: int
    temporary_files: int

    def grown_since(self, warm):
        limits = warm._replace(
            memory_mib=warm.memory_mib * MEMORY_SLACK,
            handles=warm.handles + HANDLE_SLACK,
            threads=warm.threads + HANDLE_SLACK,
        )
        return [name for name, own, limit in zip(self._fields, self, limits, strict=True) if own > limit]


def measure(service):
    time.sleep(REST_SECONDS)
    family, folder = service.family(), service.folder
    nameless = [
        link
        for process in family
        for link in Path(f"/proc/{process.pid}/fd").iterdir()
        if link.is_file() and str(link.readlink()).endswith(" (deleted)")
    ]
    return Holdings(
        sum(process.memory_full_info().pss for process in family) // 2**20,
        sum(process.num_fds() for process in family),
        sum(process.num_threads() for process in family),
        len(family),
        _broker_rows(service.context.settings),
        len([*nameless, *(folder / "tmp").rglob("*"), *folder.rglob("*.partial")]),
    )


def _broker_rows(settings):
    if settings.broker_url:
        with redis.Redis.from_url(settings.broker_url.get_secret_value()) as broker:
            return broker.dbsize() + broker.hlen("unacked") + sum(map(broker.llen, QUEUES))
    with closing(sqlite3.connect(settings.home / "broker.db")) as broker:
        return broker.execute("SELECT count(*) FROM kombu_message").fetchone()[0]


@contextmanager
def searching(service, statuses):
    stopping = threading.Event()

    def search():
        for number in itertools.count():
            if stopping.wait(SEARCH_PAUSE_SECONDS):
                return
            image = {"image": GeneratedSite(0).photo(number)}
            statuses[service.http.post("/v1/galleries/soak/search", files=image).status_code] += 1

    with ThreadPoolExecutor(1) as pool:
        searches = pool.submit(search)
        try:
            yield
        finally:
            stopping.set()
        searches.result()


def update(service, number):
    """It goes live, whatever the gate says of so little training."""
    name, client = f"site-{number % SITES}", service.client
    footage = GeneratedSite(number, people=20, shots=2).write(service.folder / "footage")
    if number < SITES:
        job = client.upload(footage, name, recipe="quick", overrides=RECIPE)
    else:
        job = client.update(name, footage, overrides=RECIPE)
    result = service.succeed(job)["result"]
    if not result["promoted"]:
        service.succeed(client.promote(result["model_version"]))


def soak(service, updates):
    update(service, 0)
    service.http.put("/v1/galleries/soak", json={"keep_images": True}).raise_for_status()
    crops = [("images", GeneratedSite(0).photo(person)) for person in range(32)]
    service.http.post("/v1/galleries/soak/items", files=crops).raise_for_status()
    print(f"| Updates | {' | '.join(Holdings._fields)} |\n{'|--:' * (len(Holdings._fields) + 1)}|")
    measured, statuses = [], Counter()
    for number in range(updates + 1):
        if number:
            with searching(service, statuses):
                update(service, number)
        if number % WARM_UPDATES == 0 or number == updates:
            measured.append(measure(service))
            print(f"| {number} | {' | '.join(map(str, measured[-1]))} |", flush=True)
    grown = measured[-1].grown_since(measured[1])
    print(f"\nSearches by status: {dict(statuses)}")
    print(f"Grown past its allowance since update {WARM_UPDATES}: {', '.join(grown) or 'nothing'}")
    return not grown and statuses.keys() == {200}


def main(
    updates: Annotated[int, typer.Option(min=WARM_UPDATES + 1)] = 20,
    mode: Literal["cluster", "embedded"] = "embedded",
):
    forget_outside_settings()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="reidloop-soak-")))
        settings = stack.enter_context(running_servers()).environment("soak", 0) if mode == "cluster" else {}
        (folder / "tmp").mkdir()
        service = Deployment(folder, settings)
        service.environment["TMPDIR"] = str(folder / "tmp")
        stack.callback(service.stop)
        service.start()
        passed = soak(service, updates)
    raise typer.Exit(not passed)


if __name__ == "__main__":
    typer.run(main)
