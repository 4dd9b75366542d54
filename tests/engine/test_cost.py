"""The estimate of an update's time counts the images that the update really sends through its network."""

from dataclasses import replace
from itertools import count

import pytest

from reidloop_engine.cost import Pace, Workload, estimate_stages, time_machine
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.recipes.named import DEFAULT, PAPER
from reidloop_engine.recipes.schema import NetworkRecipe
from reidloop_services.updates.stages import inputs
from tests.support.jobs import run, work
from tests.support.learning import footage, go_live, start

ONE_FOR_EACH_IMAGE = Pace(load=0, embedded=1, trained=3, optimiser=0, style=0)


@pytest.mark.parametrize("_idle_environment", ["embedded"], indirect=True)
def test_a_later_updates_counts_are_within_half_of_the_true_ones(context, monkeypatch):
    monkeypatch.setattr(inputs, "time_machine", lambda _: ONE_FOR_EACH_IMAGE)
    go_live(context, start(context, "a"))
    job, forward, passed = start(context, "b", footage("b", range(24))), Embedder.forward, []

    def counted(network, pixels):
        features = forward(network, pixels)
        passed.append(len(pixels) * (3 if features.pooled.requires_grad else 1))
        return features

    monkeypatch.setattr(Embedder, "forward", counted)
    ratios = {}
    for name in ("train", "evaluate", "condense"):
        attempt = work(context, job, until=name)
        passed.clear()
        run(attempt)
        ratios[name] = attempt.stage.expected_seconds / sum(passed)
    assert all(1 / 1.5 < ratio < 1.5 for ratio in ratios.values()), ratios


def test_the_estimate_follows_the_schedule_and_its_cap_for_a_cpu(monkeypatch):
    def training(images, **more):
        workload = Workload(images, people=100, **more)
        return estimate_stages(DEFAULT, workload, Pace(0, 0, 0, optimiser=1, style=0))["train"]

    monkeypatch.setattr("reidloop_engine.runtime.gpu_works", lambda: False)
    cap = DEFAULT.train.max_cpu_steps
    assert training(300, first=False) < training(300) < cap
    assert (training(10**6), training(10**6, sites=3)) == (cap, 3 * cap)


def test_an_update_of_a_brought_model_costs_its_replay_too():
    brought, learned = (Workload(300, 100, earlier_sites=count, first=False) for count in (0, 1))
    seconds = [estimate_stages(DEFAULT, one, ONE_FOR_EACH_IMAGE)["train"] for one in (brought, learned)]
    assert seconds[0] == seconds[1]


@pytest.mark.parametrize("recipe", [DEFAULT, PAPER])
def test_timing_needs_no_weights(recipe, monkeypatch):
    monkeypatch.delattr("reidloop_engine.networks.hub.download")
    network = NetworkRecipe("facebook/dinov2-small", 28, 28, transformer_blocks=1)
    *others, style = time_machine(replace(recipe, network=network), count().__next__)
    assert min(others) > 0
    assert (style > 0) == (recipe.replay.style_weight > 0)
