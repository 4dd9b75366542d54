"""What each process loads. Torch costs seconds and hundreds of megabytes in every one that imports it."""

import os
import subprocess
import sys
import time
from multiprocessing.util import get_temp_dir
from pathlib import Path

import psutil

from reidloop_services.core.db.migrations import migrate
from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.galleries.service import put_gallery
from reidloop_services.jobs.service import get_job
from reidloop_services.privacy.erasure import delete_gallery
from reidloop_worker import supervisor
from reidloop_worker.stages import modules_for
from tests.support.deployment import open_context
from tests.support.servers import wait_for


def printed_by(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_only_the_gpu_queues_fork_server_starts_with_torch():
    modules = [
        "reidloop_api.app",
        "reidloop_engine.onnx.session",
        "reidloop_host.hosting",
        "reidloop_services.ops.doctor",
        "reidloop_worker.__main__",
        *modules_for("cpu"),
        *modules_for("control"),
    ]
    assert printed_by(f"import sys, {', '.join(modules)}; print('torch' in sys.modules)") == "False\n"


def test_a_stage_collects_its_garbage_though_the_fork_server_started_without():
    code = "import gc, os, reidloop_worker.fork_server; os.wait() if os.fork() else print(gc.isenabled())"
    assert printed_by(code) == "True\n"


def test_the_fork_server_starts_with_a_job_and_ends_in_a_lull(tmp_path, monkeypatch):
    """In a home of its own: tests that read the shared database's files drop this process's locks on them."""

    def fork_servers():
        living = (one for one in psutil.Process().children() if one.status() != psutil.STATUS_ZOMBIE)
        return [one for one in living if "reidloop_worker.fork_server" in " ".join(one.cmdline())]

    monkeypatch.setattr(supervisor, "IDLE_SECONDS", 0)
    sent = []
    context = open_context({"REIDLOOP_HOME": tmp_path}, lambda queue, stage_id: sent.append(stage_id))
    migrate(context.db)
    context.store.prepare()
    worker = supervisor.Supervisor(context, "control")
    for looks_ahead in (False, True):
        worker.look_once()
        assert not fork_servers()
        put_gallery(context, "g", GalleryOptions())
        job = delete_gallery(context, "g")
        if looks_ahead:
            worker.look_once()
            wait_for(fork_servers, "the fork server")
        worker.run(sent[-1])
        assert (get_job(context, job.id).state, len(fork_servers())) == ("succeeded", 1)
    worker.look_once()
    assert not fork_servers()
    os.utime(get_temp_dir(), (0, 0))
    worker.look_once()
    assert time.time() - Path(get_temp_dir()).stat().st_mtime < 60, "its socket's folder never looks unused"
