"""The service under test: its processes, which are started again when they die, and its servers."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from reidloop_services.core.db.migrations import migrate
from reidloop_services.jobs.kinds import QUEUES
from reidloop_worker.broker import Broker
from tests.faults import journal
from tests.faults.pauses import Pauses
from tests.faults.pausing import ADDRESS
from tests.faults.store_proxy import StoreProxy
from tests.support.deployment import PATIENT, SETTINGS, clean_environment, is_alive, open_context
from tests.support.servers import free_port, get, succeeds, wait_for
from tests.support.stalls import small_disk

HERE = Path(__file__).parent
HURRIED = {
    "REIDLOOP_LEASE_SECONDS": "3",
    "REIDLOOP_ORPHAN_SECONDS": "3",
    "REIDLOOP_SILENT_CLIENT_SECONDS": "10",
    "REIDLOOP_CHECKPOINT_SECONDS": "0",
    "REIDLOOP_EXACT_SEARCH_ITEMS": "16",  # so that a small gallery has an index
}


class Program:
    def __init__(self, arguments, environment, log, port=None):
        self._command, self._environment, self._log = [sys.executable, "-m", *arguments], environment, log
        self.url = port and f"http://127.0.0.1:{port}"
        self.start()

    def start(self):
        with self._log.open("a") as log:  # a consumer stops when its input closes
            self._popen = subprocess.Popen(
                self._command, env=self._environment, stdin=subprocess.PIPE, stdout=log, stderr=log
            )
        self.process = psutil.Process(self._popen.pid)

    def revive(self):
        if self._popen.poll() is not None:
            self._popen.stdin.close()
            self.start()

    def wait_until_ready(self):
        def ready():
            self.revive()
            return succeeds(lambda: get(f"{self.url}/readyz", timeout=60))

        wait_for(ready, "an API")

    def family(self):
        with suppress(psutil.NoSuchProcess):
            return [self.process, *self.process.children(recursive=True)]
        return []

    def end(self):
        kill(*self.family())
        self._popen.communicate()


def kill(*processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_for(lambda: not any(map(is_alive, processes)), "killed processes to end")


class Installation:
    """With `servers` a cluster, and else the embedded server."""

    def __init__(self, folder, servers, stack, patient):
        self.servers, self.log = servers, folder / "log"
        self.apis, self.workers = [], {queue: [] for queue in QUEUES}
        self.pauses = Pauses(str(folder / "pauses"))
        stack.callback(self.pauses.close)
        settings = SETTINGS | HURRIED | {"REIDLOOP_HOME": str(folder / "home")}
        if not patient:
            settings = {name: value for name, value in settings.items() if name not in PATIENT}
        if servers:
            settings |= servers.environment("faults", 9)
        self.context = open_context(settings)  # the checks go past the proxy
        stack.callback(self.context.db.engine.dispose)
        self.broker = Broker(self.context.settings)
        if servers:
            self.store_proxy = stack.enter_context(StoreProxy(servers.s3_endpoint))
            stack.callback(self.store_proxy.shutdown)
            settings["REIDLOOP_S3_ENDPOINT"] = self.store_proxy.endpoint
        paths = [HERE / "startup", HERE.parents[1], os.environ.get("PYTHONPATH")]
        self._environment = clean_environment() | settings
        self._environment |= {ADDRESS: self.pauses.address, "TMPDIR": str(folder), "OMP_NUM_THREADS": "1"}
        self._environment["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, paths)))

    def start(self, apis, workers):
        migrate(self.context.db)
        self.context.store.prepare()
        journal.install(self.context.db)
        for port in (free_port() for _ in range(apis if self.servers else 1)):
            command = ["reidloop", "serve", f"--port={port}", "--no-worker" if self.servers else "--worker"]
            self.apis.append(Program(command, self._environment, self.log, port))
        for queue in workers if self.servers else ():
            self.workers[queue].append(Program(["reidloop_worker", queue], self._environment, self.log))
        for api in self.apis:
            api.wait_until_ready()

    def programs(self):
        return [*self.apis, *(worker for workers in self.workers.values() for worker in workers)]

    def revive(self):
        for program in self.programs():
            program.revive()

    def waiting_messages(self):
        with self.broker.app.connection_for_write() as connection:
            return sum(connection.default_channel.queue_declare(queue).message_count for queue in QUEUES)


@contextmanager
def running_installation(servers, apis=2, workers=QUEUES * 2, log=None, patient=True, disk_mebibytes=None):
    with tempfile.TemporaryDirectory(prefix="reidloop-faults-") as folder, ExitStack() as stack:
        if disk_mebibytes:
            stack.enter_context(small_disk(Path(folder, "home"), disk_mebibytes))
        installation = Installation(Path(folder), servers, stack, patient)
        installation.log = log or installation.log
        try:
            installation.start(apis, workers)
            yield installation
        finally:
            for program in installation.programs():
                program.end()
