"""A GPU that cannot be used, and a model hub that does not answer. PyTorch's replies are played here."""

import os
import signal
import subprocess
import sys

import pytest
import torch

from reidloop_engine import gpu
from reidloop_engine.errors import HubOutageError
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.runtime import Runtime
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.service import get_job
from reidloop_services.jobs.tables import Stage
from reidloop_services.models.serving import ModelServer
from reidloop_services.ops.doctor import Doctor
from reidloop_worker import stages
from tests.support.deployment import clean_environment, configured
from tests.support.jobs import work
from tests.support.learning import start
from tests.support.modes import embedded_only

NO_CODE = "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors might..."
OLD_DRIVER = (
    "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU driver"
)


def play_card(monkeypatch, listing, available, error):
    ones = torch.ones

    def failing(*sizes, device=None, **more):
        if device == "cuda":
            raise RuntimeError(error)
        return ones(*sizes, device=device, **more)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpu, "LISTING", ("printf", listing))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    monkeypatch.setattr(torch, "ones", failing)


def verdict(context, **settings):
    return Doctor(configured(context, **settings), lambda: None)._device()


@pytest.fixture
def attempt_in_a_worker(context, monkeypatch):
    """Runs a job's style stage as a worker's child does, whatever its pause. Gives the job."""
    monkeypatch.setattr(stages, "configure_logging", lambda _: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(os, "nice", lambda _: None)
    job = start(context, "a")
    first = work(context, job, until="style").lease
    scheduler.hand_back(context, first)

    def attempt(**settings):
        with context.db.write() as session:
            session.get_one(Stage, first.stage_id).not_before = None
        stages.run_attempt(configured(context, **settings).settings, scheduler.claim(context, first.stage_id))
        return get_job(context, job.id)

    return attempt


@embedded_only
@pytest.mark.parametrize(
    ("listing", "available", "error", "told"),
    [
        ("Tesla V100, 580.65", True, NO_CODE, "Tesla V100 with driver 580.65. CUDA error: no kernel image"),
        ("NVIDIA A10, 535.54", False, OLD_DRIVER, "NVIDIA A10 with driver 535.54. The NVIDIA driver on"),
    ],
    ids=["an old card", "an old driver"],
)
def test_a_card_that_runs_no_kernel_is_named_and_not_used(
    context, monkeypatch, listing, available, error, told
):
    play_card(monkeypatch, listing, available, error)
    assert Runtime.detect().device.type == "cpu"
    assert ModelServer(context)._in_onnx
    for required, expected in ((False, "warning"), (True, "failed")):
        state, detail = verdict(context, require_gpu=required)
        assert (state, told in detail, "driver 580 or newer" in detail) == (expected, True, True)


@embedded_only
def test_a_machine_without_a_card_is_sound_unless_one_is_required(context, monkeypatch):
    play_card(monkeypatch, "", False, "Found no NVIDIA driver on your system. Please check")
    assert verdict(context)[0] == "ok"
    assert verdict(context, require_gpu=True)[0] == "failed"


@embedded_only
@pytest.mark.parametrize(
    "error", ["CUDA error: out of memory", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"]
)
def test_training_waits_for_a_full_card_and_search_does_not(attempt_in_a_worker, context, monkeypatch, error):
    play_card(monkeypatch, "NVIDIA L4, 580.65", True, error)
    for required in (False, True):
        assert attempt_in_a_worker(require_gpu=required, max_attempts=1).stages[2].state == "queued"
        state, detail = verdict(context, require_gpu=required)
        assert (state, "NVIDIA L4 with driver 580.65. The GPU is full" in detail) == ("warning", True)
    assert ModelServer(context)._in_onnx
    monkeypatch.setattr(stages, "FULL_GPU_SECONDS", 0)
    assert attempt_in_a_worker(max_attempts=1).error.code == "gpu_full"


def test_a_card_that_sums_but_cannot_train_is_not_used(monkeypatch):
    """The CPU plays the card, so the probe's own step runs."""
    ones, step = torch.ones, gpu._train_one_step.__wrapped__
    monkeypatch.setattr(torch, "ones", lambda *sizes, device=None, **more: ones(*sizes, **more))
    monkeypatch.setattr(gpu, "may_have_gpu", lambda: True)
    monkeypatch.setattr(gpu, "_train_one_step", lambda _: step("cpu"))
    draws = torch.get_rng_state()
    with torch.inference_mode():
        assert gpu._find_fault() is None
    assert torch.equal(torch.get_rng_state(), draws), "a seeded run does not notice the probe"

    def without_a_compiler(_):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(torch.Tensor, "backward", without_a_compiler)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert gpu.examine_gpu().fault == "Failed to find C compiler."


def test_no_operation_on_a_gpu_is_left_to_a_compiler():
    """PyTorch puts its late kernels in place at its import, with or without a card."""
    code = """
import re, torch
from reidloop_engine.runtime import Runtime

def built_late():
    dumps = {name: torch._C._dispatch_dump(name) for name in torch._C._dispatch_get_all_op_names()}
    of_python = re.compile(r"^CUDA: .*[.]py:", re.MULTILINE)
    return {name for name, dump in dumps.items() if name.startswith("aten::") and of_python.search(dump)}

print("aten::bmm" in built_late())
Runtime(torch.device("cuda"), bfloat16=True)
print(sorted(built_late()))
"""
    environment = os.environ | {"TORCH_DISABLE_NATIVE_JIT": "0"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.split() == [str(torch.backends.python_native.triton.available), "[]"]


@embedded_only
@pytest.mark.slow
def test_a_worker_that_requires_a_gpu_does_not_start_without_one(environment):
    hidden = environment | {"REIDLOOP_REQUIRE_GPU": "true", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "reidloop", "worker", "--queues=gpu"]
    ended = subprocess.run(
        command, env=clean_environment() | hidden, capture_output=True, text=True, timeout=180
    )
    assert ended.returncode == 1
    assert "CUDA_VISIBLE_DEVICES hides every card" in " ".join(ended.stderr.split())


@embedded_only
def test_a_stage_does_not_fall_back_to_the_cpu_when_a_required_gpu_is_lost(attempt_in_a_worker, monkeypatch):
    play_card(monkeypatch, "", False, "No CUDA GPUs are available")
    assert "the GPU is lost" in attempt_in_a_worker(require_gpu=True, max_attempts=1).error.detail


def test_a_stage_outwaits_the_hub_without_using_its_attempts(attempt_in_a_worker, monkeypatch):
    def unanswered(*_):
        raise HubOutageError("The hub is down.")

    monkeypatch.setattr(Pretrained, "find", unanswered)
    for _ in range(3):
        assert attempt_in_a_worker(max_attempts=1).stages[2].state == "queued"
    error = attempt_in_a_worker(max_attempts=1, hub_retry_seconds=0).error
    assert (error.code, error.detail) == ("unusable_weights", "The hub is down. Then retry the job.")
