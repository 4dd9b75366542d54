"""Holding a stage's lease while a child process does the work."""

import multiprocessing
import threading
import time
from multiprocessing import forkserver
from multiprocessing.process import BaseProcess

import structlog

from reidloop_services.context import Context
from reidloop_services.jobs import leases
from reidloop_services.jobs.leases import Lease
from reidloop_services.jobs.scheduling import dispatch
from reidloop_services.privacy.orphans import remove_leftovers
from reidloop_worker.stages import modules_for, run_attempt

LONGEST_PAUSE_SECONDS = 1.0  # between renewals, and so also the longest that a cancelled stage runs on


class Supervisor:
    def __init__(self, context: Context, queue: str) -> None:
        self.context = context
        self.stopping = threading.Event()
        # A fork server imports torch once and never runs it, so each child starts at once and may use CUDA.
        self._processes = multiprocessing.get_context("forkserver")
        self._processes.set_forkserver_preload(modules_for(queue))
        forkserver.ensure_running()

    def run(self, stage_id: int) -> None:
        if self.stopping.is_set() or (lease := leases.claim(self.context, stage_id)) is None:
            return
        log = structlog.get_logger().bind(job=lease.job_id, stage=lease.stage, attempt=lease.attempt)
        log.info("stage started")
        began, ended = time.monotonic(), threading.Event()
        child = self._processes.Process(target=run_attempt, args=(self.context.settings, lease))
        # Renewal has its own thread: starting the first child waits for the fork server's imports.
        watcher = threading.Thread(target=self._watch, args=(lease, child, ended))
        watcher.start()
        try:
            child.start()
            child.join()
        finally:
            ended.set()
            watcher.join()
        # Both calls do nothing where the child ended its stage, or the stage was taken away.
        if self.stopping.is_set():
            leases.hand_back(self.context, lease)
        else:
            leases.report_crash(self.context, lease, _describe_exit(child.exitcode))
        child.close()
        log.info("stage ended", seconds=round(time.monotonic() - began, 1))
        dispatch(self.context)
        if not leases.ended_well(self.context, lease):  # it may have written on after an erasure
            remove_leftovers(self.context)

    def _watch(self, lease: Lease, child: BaseProcess, ended: threading.Event) -> None:
        lease_seconds = self.context.settings.lease_seconds
        renewed_at = time.monotonic()
        while not ended.wait(min(LONGEST_PAUSE_SECONDS, lease_seconds / 4)):
            try:
                held = leases.renew(self.context, lease)
                renewed_at = time.monotonic()
            except Exception as error:  # the database may be restarting; the lease outlasts that or not
                structlog.get_logger().warning("lease not renewed", job=lease.job_id, error=str(error))
                held = time.monotonic() - renewed_at < lease_seconds
            if (self.stopping.is_set() or not held) and child.pid:
                child.kill()


def _describe_exit(code: int | None) -> str:
    if code is not None and code < 0:
        return f"its process was killed by signal {-code}{', as for lack of memory' if code == -9 else ''}"
    return f"its process exited with status {code}"
