"""Holding a stage's lease while a child process does the work."""

import multiprocessing
import os
import signal
import threading
import time
from multiprocessing import forkserver, util
from multiprocessing.process import BaseProcess
from typing import Any

import structlog

from reidloop_services.core.context import Context
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.scheduler import Lease, dispatch
from reidloop_services.ops.metrics import record_run
from reidloop_services.privacy.orphans import remove_leftovers
from reidloop_worker.stages import modules_for, run_attempt

LONGEST_PAUSE_SECONDS = 1.0  # between renewals, and so also the longest that a cancelled stage runs on
SAVING_SECONDS = 15  # for a stopped stage's last step and checkpoint; within the consumer's own STOP_SECONDS
LOOK_SECONDS = 1
IDLE_SECONDS = 300  # then the fork server ends, and gives back the memory of all that it imported


class Supervisor:
    def __init__(self, context: Context, queue: str) -> None:
        self.context, self.queue = context, queue
        self.stopping = threading.Event()
        # A fork server imports torch once and never runs it, so each child starts at once and may use CUDA.
        self._processes = multiprocessing.get_context("forkserver")
        self._processes.set_forkserver_preload(["reidloop_worker.fork_server", *modules_for(queue)])
        self._busy, self._used_at = threading.Lock(), time.monotonic()

    def tend_fork_server(self) -> None:
        while not self.stopping.wait(LOOK_SECONDS):
            try:
                self.look_once()
            except Exception as error:  # the database may be restarting
                structlog.get_logger().warning("fork server not tended", error=repr(error))
                self.stopping.wait(self.context.settings.sweep_seconds)

    def look_once(self) -> None:
        """The fork server imports while a job's earlier stages run, or else when a stage needs it."""
        with self._busy:
            if scheduler.expects_work(self.context, self.queue):
                forkserver.ensure_running()
                self._used_at = time.monotonic()
            elif time.monotonic() - self._used_at >= IDLE_SECONDS:
                _end_fork_server()
                # The next one's socket needs this folder, which a cleaner of old temporary files would take.
                os.utime(util.get_temp_dir())

    def run(self, stage_id: int) -> None:
        with self._busy:
            try:
                self._run(stage_id)
            finally:
                self._used_at = time.monotonic()

    def _run(self, stage_id: int) -> None:
        if self.stopping.is_set():
            # Celery can take one more message as it stops: often the very stage that was handed back.
            self.context.send(self.queue, stage_id)
            return
        if (lease := scheduler.claim(self.context, stage_id)) is None:
            return
        log = structlog.get_logger().bind(job_id=lease.job_id, stage=lease.stage, attempt=lease.attempt)
        log.info("stage started")
        began, ended = time.monotonic(), threading.Event()
        child = self._processes.Process(target=run_attempt, args=(self.context.settings, lease))
        # Renewal has its own thread: starting the first child waits for the fork server's imports.
        watcher = threading.Thread(target=self._watch, args=(lease, child, ended))
        watcher.start()
        try:
            child.start()
            dispatch(self.context)  # the job's next part, for a worker that is idle
            child.join()
        finally:
            ended.set()
            watcher.join()
        # Both calls do nothing where the child ended its stage, or the stage was taken away.
        if self.stopping.is_set():
            scheduler.hand_back(self.context, lease)
        else:
            scheduler.report_crash(self.context, lease, _describe_exit(child.exitcode))
        child.close()
        seconds = time.monotonic() - began
        dispatch(self.context)
        finished = scheduler.ended_well(self.context, lease)
        log.info("stage ended", finished=finished, seconds=round(seconds, 1))
        record_run(self.context, lease.stage, seconds, finished=finished)
        if not finished:  # it may have written on after an erasure
            remove_leftovers(self.context)

    def _watch(self, lease: Lease, child: BaseProcess, ended: threading.Event) -> None:
        lease_seconds = self.context.settings.lease_seconds
        renewed_at, asked_at = time.monotonic(), None
        while not ended.wait(min(LONGEST_PAUSE_SECONDS, lease_seconds / 4)):
            try:
                held = scheduler.renew(self.context, lease)
                renewed_at = time.monotonic()
            except Exception as error:  # the database may be restarting; the lease outlasts that or not
                structlog.get_logger().warning("lease not renewed", job_id=lease.job_id, error=str(error))
                held = time.monotonic() - renewed_at < lease_seconds
            if not child.pid:
                continue
            if not held or (asked_at and time.monotonic() - asked_at > SAVING_SECONDS):
                child.kill()
            elif self.stopping.is_set() and asked_at is None:
                asked_at = time.monotonic()
                child.terminate()


def _end_fork_server() -> None:
    """There is no public way. Unless it is killed, it waits for any process that a stage left behind."""
    server: Any = forkserver._forkserver
    if server._forkserver_pid:
        os.kill(server._forkserver_pid, signal.SIGKILL)
        server._stop()


def _describe_exit(code: int | None) -> str:
    if code is not None and code < 0:
        return f"its process was killed by signal {-code}{', as for lack of memory' if code == -9 else ''}"
    return f"its process exited with status {code}"
