"""What each process loads. Torch costs seconds and hundreds of megabytes in every one that imports it."""

import subprocess
import sys

from reidloop_worker.stages import modules_for


def printed_by(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_only_the_api_and_the_gpu_queues_fork_server_start_with_torch():
    modules = [
        "reidloop_host.hosting",
        "reidloop_worker.__main__",
        *modules_for("cpu"),
        *modules_for("control"),
    ]
    assert printed_by(f"import sys, {', '.join(modules)}; print('torch' in sys.modules)") == "False\n"


def test_a_stage_collects_its_garbage_though_the_fork_server_started_without():
    code = "import gc, os, reidloop_worker.fork_server; os.wait() if os.fork() else print(gc.isenabled())"
    assert printed_by(code) == "True\n"
