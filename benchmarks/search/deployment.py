"""A real `reidloop serve`, on a home that holds a live version and a large gallery."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil
from sqlalchemy import insert

from benchmarks.scoring import clustered
from reidloop import Client, ReidloopError
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.recipes.named import DEFAULT
from reidloop_services.access.keys import new_secret
from reidloop_services.core.context import Context
from reidloop_services.core.db.migrations import migrate
from reidloop_services.core.settings import Settings
from reidloop_services.galleries.tables import VECTOR_TYPE, Gallery, GalleryItem, GalleryVector
from reidloop_services.models.recipes import dump_recipe
from reidloop_services.models.tables import Version
from reidloop_services.updates.promotion import PROMOTION, PromotionRequest

HOST, GALLERY = "127.0.0.1", "crowd"
IDLE_CORES, SETTLE_SECONDS = 0.15, 300
REST_SECONDS = 12  # longer than the sweeper's pause, after which more work may start


class Service(NamedTuple):
    port: int
    admin: Client
    process: psutil.Process

    def cpu_seconds(self) -> float:
        """Of the API and the workers."""
        total = 0.0
        for process in [self.process, *self.process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:2])
        return total

    def settle(self) -> None:
        """Wait until start-up, the export of a graph and the building of an index are over."""
        at_rest = 0
        for _ in range(SETTLE_SECONDS):
            before = self.cpu_seconds()
            time.sleep(1)
            at_rest = at_rest + 1 if abs(self.cpu_seconds() - before) < IDLE_CORES else 0
            if at_rest == REST_SECONDS:
                return
        raise TimeoutError("The service does not come to rest.")


@contextmanager
def serving(embedder: Embedder, items: int, settings: Mapping[str, str]) -> Iterator[Service]:
    with TemporaryDirectory() as home:
        fill(Path(home), embedder, items)
        with serving_home(Path(home), new_secret(), settings) as service:
            yield service


@contextmanager
def serving_home(home: Path, key: str, settings: Mapping[str, str]) -> Iterator[Service]:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    with Client(f"http://{HOST}:{port}", key) as admin:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("REIDLOOP_")}
        environment |= {**settings, "REIDLOOP_ADMIN_KEY": key}
        command = [sys.executable, "-m", "reidloop", "serve", f"--home={home}", f"--port={port}"]
        with subprocess.Popen(command, env=environment, stdout=sys.stderr) as process:
            try:
                while not _answers(admin):
                    if process.poll() is not None:
                        raise RuntimeError("The service did not start.")
                    time.sleep(0.2)
                yield Service(port, admin, psutil.Process(process.pid))
            finally:
                process.terminate()


def fill(home: Path, embedder: Embedder, items: int) -> None:
    """The vectors are random, around 3,000 people's centres, and so match no query."""
    context = Context.open(Settings.model_construct(home=home), send=lambda queue, stage_id: None)
    migrate(context.db)
    weights_key = context.store.put_bytes("models/1.safetensors", embedder.to_bytes())
    vectors, labels = clustered(items, seed=0)
    with context.db.write() as session:
        job = PROMOTION.create(session, PromotionRequest(version=1))
        job.state = "succeeded"
        made = {"job_id": job.id, "fresh": True, "recipe": dump_recipe(DEFAULT), "weights_key": weights_key}
        session.add(Version(version=1, live=True, threshold=0.5, gate={"passed": True, "checks": []}, **made))
        session.flush()
        session.add(
            gallery := Gallery(
                number=1, name=GALLERY, version=1, last_item_id=items, item_count=items, centre_cameras=False
            )
        )
        session.flush()
        rows = [
            {"id": number, "gallery_id": gallery.id, "person_id": label.person_id, "camera": label.camera}
            for number, label in enumerate(labels, 1)
        ]
        session.execute(insert(GalleryItem), rows)
        stored = enumerate(vectors.astype(VECTOR_TYPE), 1)
        rows = [{"item_id": number, "version": 1, "vector": vector.tobytes()} for number, vector in stored]
        session.execute(insert(GalleryVector), rows)
    context.db.engine.dispose()


def _answers(admin: Client) -> bool:
    with suppress(ReidloopError):
        return bool(admin.model())
    return False
