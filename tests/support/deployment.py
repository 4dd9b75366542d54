"""A running service, started with the commands that users type."""

import io
import os
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from dataclasses import replace

import httpx
import psutil
from sqlalchemy import delete, insert, null, select, update

from reidloop import Client, JobFailedError
from reidloop_services.core.context import Context
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage import keys
from reidloop_services.ops.backups.format import is_left_out
from reidloop_services.ops.schema import metadata
from tests.support.servers import NO_TLS, free_port, get, succeeds, wait_for

KEY = "the-admin-key-of-the-tests"
# Other tests share the cores, and can hold a request up for longer than it would wait by default.
PATIENT = {"REIDLOOP_SEARCH_SECONDS": "60", "REIDLOOP_WAIT_SECONDS": "60"}
SETTINGS = PATIENT | {
    "REIDLOOP_ADMIN_KEY": KEY,
    "REIDLOOP_STARTER": "false",  # the tests' tiny networks cannot beat it, and `wipe` would remove it anyway
    "REIDLOOP_LEASE_SECONDS": "5",
    "REIDLOOP_SWEEP_SECONDS": "1",
    "REIDLOOP_CHECKPOINT_SECONDS": "1",
    "REIDLOOP_UPDATE_NICENESS": "1",  # other tests share the cores, and would starve the stages
    # A few steps on a few people give noisy scores. Only a ruined model should be held.
    "REIDLOOP_GATE_MIN_GAIN": "-25",
    "REIDLOOP_GATE_MAX_FORGETTING": "25",
    "REIDLOOP_GATE_MAX_UNSEEN_DROP": "100",
    "REIDLOOP_GATE_MAX_MAPPING_LOSS": "25",
}
TINY = {
    "network.transformer_blocks": 2,
    "train.steps": 1,
    "train.learning_rate": 1e-6,  # one full step, with no time to settle, could trip the gate
    "replay.style_weight": 0.2,  # so that the tests meet the style stage and its model
    "style.steps": 1,
    "memory.people": 4,
    "memory.people_per_group": 1,  # a memory of people, in which a test can follow each one
    "memory.epochs": 1,
    "train.people_per_batch": 4,
}
# The first version must beat the untrained backbone, which takes a few steps.
FIRST = TINY | {"train.steps": 20, "train.people_per_batch": 8, "train.learning_rate": 2e-4}
RUINOUS = TINY | {"train.steps": 2, "train.learning_rate": 1}


def clean_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith("REIDLOOP_")}


def forget_outside_settings():
    """For a command that wipes what it is pointed at."""
    for name in [name for name in os.environ if name.upper().startswith("REIDLOOP_")]:
        del os.environ[name]


def open_context(environment, send=lambda queue, stage_id: None):
    ours = {name: value for name, value in environment.items() if name.startswith("REIDLOOP_")}
    values = {name.removeprefix("REIDLOOP_").lower(): value for name, value in ours.items()}
    return Context.open(Settings(**values), send)


def configured(context, **settings):
    return replace(context, settings=context.settings.model_copy(update=settings))


def stored_keys(context):
    return {found.key for prefix in keys.TOP_LEVEL for found in context.store.list(prefix)}


def wipe(context):
    with context.db.write() as session:
        session.execute(update(metadata.tables["versions"]).values(parent=None))
        session.execute(update(metadata.tables["installation"]).values(starter_note=None))
        for table in reversed(metadata.sorted_tables):
            if table.name != "installation":
                session.execute(delete(table))
    context.store.delete(stored_keys(context))


class Snapshot:
    """The rows and objects of an installation at rest. Unlike a restore, putting them back needs no stop."""

    def __init__(self, context):
        tables = [table for table in metadata.sorted_tables if not is_left_out(table.name)]
        with context.db.read() as session:
            self._rows = {table: session.execute(select(table)).mappings().all() for table in tables}
        self._objects = {key: context.store.get(key) for key in stored_keys(context)}

    def put_back(self, context):
        # A stage that the last test left can fail now, and its worker then deletes sites' objects that have
        # no row. So those follow the rows, while the weights, which the API loads at once, go before them.
        of_sites = {key for key in self._objects if key.startswith(keys.DOMAINS)}
        self._put_objects(context, self._objects.keys() - of_sites)
        with context.db.write() as session:
            for table, rows in self._rows.items():
                session.execute(delete(table))
                for row in rows:
                    values = {name: null() if value is None else value for name, value in row.items()}
                    session.execute(insert(table).values(values))
        self._put_objects(context, of_sites)

    def _put_objects(self, context, wanted):
        for key in wanted:
            context.store.put_bytes(key, self._objects[key])


class Deployment:
    def __init__(self, folder, environment):
        self.folder, self.processes = folder, []
        self.is_cluster = "REIDLOOP_DATABASE_URL" in environment
        folders = {"REIDLOOP_HOME": folder / "home", "REIDLOOP_PRETRAINED_DIR": folder / "pretrained"}
        self.environment = SETTINGS | {name: str(path) for name, path in folders.items()} | environment
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = Client(self.url, KEY)
        self.http = httpx.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {KEY}"}, timeout=60, verify=NO_TLS
        )
        self.context = open_context(self.environment)
        self._version_1 = None

    def start(self):
        if self.is_cluster:
            assert self._spawn("migrate").wait() == 0, self.log()
            # The worker shares no disk with the API.
            worker = self._spawn("worker", f"--home={self.folder / 'worker-home'}")
            self.processes = [self._spawn("serve", f"--port={self.port}", "--no-worker"), worker]
        else:
            self.processes = [self._spawn("serve", f"--port={self.port}")]

        def ready():
            assert all(process.poll() is None for process in self.processes), self.log()
            return succeeds(lambda: self.http.get("/readyz").raise_for_status())

        wait_for(ready, "the API")

    @contextmanager
    def another_api(self, ready="/readyz"):
        port = free_port()
        process, url = self._spawn("serve", f"--port={port}", "--no-worker"), f"http://127.0.0.1:{port}"
        try:
            wait_for(lambda: succeeds(lambda: get(url + ready)), "another API")
            yield url
        finally:
            process.terminate()
            process.wait(60)

    def stop(self):
        family = self.family()
        for process in self.processes:
            process.terminate()
        for process in self.processes:
            process.wait(60)
        self.processes = []
        wait_for(lambda: not any(map(is_alive, family)), "every process of the service to end", 30)

    def _spawn(self, *arguments):
        with (self.folder / "log").open("a") as log:
            command = [sys.executable, "-m", "reidloop", *arguments]
            return subprocess.Popen(
                command, env=clean_environment() | self.environment, stdout=log, stderr=log
            )

    def log(self):
        return (self.folder / "log").read_text()

    def family(self):
        roots = [psutil.Process(process.pid) for process in self.processes if process.poll() is None]
        return roots + [child for root in roots for child in root.children(recursive=True)]

    def consumer(self, queue):
        children = psutil.Process(self.processes[-1].pid).children()
        return next(child for child in children if child.cmdline()[-1:] == [queue])

    def stage_processes(self, queue):
        """The fork server's children."""
        return [stage for server in self.consumer(queue).children() for stage in server.children()]

    def finish(self, job):
        """The job as it ended, in whatever state."""
        try:
            return self.client.wait(job, timeout=400, interval=0.2)
        except JobFailedError as failure:
            return failure.job

    def succeed(self, job):
        job = self.finish(job)
        assert job["state"] == "succeeded", job["error"]
        return job

    def learn(self, path, name, overrides=TINY, **options):
        return self.succeed(self.client.upload(path, name, recipe="quick", overrides=overrides, **options))

    def start_from_version_1(self, sites):
        """Has the empty service learn site a. Only the first call trains, and later ones copy its result."""
        if self._version_1:
            self._version_1.put_back(self.context)
        else:
            self.learn(sites["a"], "a", FIRST)
            wait_for(lambda: not any("/uploads/" in key for key in self.objects()), "the upload to go")
            self._version_1 = Snapshot(self.context)

    def stage(self, job, name):
        return next(stage for stage in self.client.job(job["id"])["stages"] if stage["name"] == name)

    def while_paused_in(self, name, job, action):
        """Freeze a stage on the gpu queue once it has made its plan. Its supervisor keeps the lease."""
        wait_for(lambda: self.stage(job, name)["details"], f"{name} to begin")
        frozen = self.consumer("gpu").children(recursive=True)
        with self.context.db.write():  # so that nothing freezes with the write lock in hand
            for process in frozen:
                process.suspend()
        try:
            assert self.stage(job, "publish")["state"] == "queued"
            action()
        finally:
            for process in filter(is_alive, frozen):
                process.resume()

    def objects(self):
        return stored_keys(self.context)

    def holds_any(self, images):
        """Whether the bytes of one of these images are in any object, packed or not."""
        for key in self.objects():
            if not key.endswith(".safetensors"):
                content = self.context.store.get(key)
                if key.endswith(".zip"):
                    pack = zipfile.ZipFile(io.BytesIO(content))
                    content = b"".join(map(pack.read, pack.namelist()))
                if any(image in content for image in images):
                    return True
        return False


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
