"""Run these with `pytest -m gpu`. They use generated images and random weights, and download nothing."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.speed.training import untrained
from reidloop_engine.data.images import decode
from reidloop_engine.errors import DeviceMemoryError
from reidloop_engine.memory.building import build_memory
from reidloop_engine.networks.inference import embed
from reidloop_engine.recipes.named import QUICK
from reidloop_engine.recipes.schema import DexRecipe
from reidloop_engine.runtime import Runtime
from reidloop_engine.training.batches import draw_batches

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
RECIPE = replace(QUICK, dex=DexRecipe("domain", strength=0.1), replay=replace(QUICK.replay, style_weight=0.2))


@pytest.fixture
def trainer(site):
    trainer = untrained(RECIPE, site.train, {"old": site.train})
    trainer.steps = 60
    return trainer


def test_training_learns_resumes_and_condenses(trainer, site):
    losses = list(trainer.run())
    assert np.mean(losses[-5:]) < np.mean(losses[:5])

    resumed = untrained(RECIPE, site.train, {"old": site.train})
    resumed.restore(trainer.save())
    assert np.isfinite(next(resumed.run()))
    assert resumed.step == 61
    assert build_memory(site.train, [trainer.model], RECIPE, trainer.runtime).images


def test_training_needs_no_compiler(trainer, monkeypatch, tmp_path):
    """As in the image, which has none. A machine that has one would hide the fault."""
    monkeypatch.setenv("CC", str(tmp_path / "no-compiler"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    column = torch.rand(2, 3, 1, device=trainer.runtime.device)
    assert torch.allclose(column @ column.mT, column * column.mT, atol=1e-2)
    assert np.isfinite(next(trainer.run()))


def test_a_step_never_makes_the_host_wait(trainer):
    next(trainer.run())
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = trainer.take_step(draw_batches(trainer.task, 1, trainer.runtime))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_vectors_agree_with_the_cpus(trainer, site):
    images = [decode(site.train.read(index)) for index in range(8)]
    on_gpu = embed(trainer.result(), images, trainer.runtime)
    on_cpu = embed(copy.deepcopy(trainer.result()).cpu(), images, Runtime(torch.device("cpu"), False))
    assert (on_gpu * on_cpu).sum(1).min() > 0.99


def test_running_out_of_memory_names_the_setting(trainer):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)
    try:
        with pytest.raises(DeviceMemoryError, match="people_per_batch"):
            list(trainer.run())
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
