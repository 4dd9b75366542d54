"""The loss alone, forward and backward, on ResNet-50's features in the DEX paper's batches."""

from functools import partial
from statistics import median

import numpy as np
import torch
import typer
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile

from benchmarks.results import table
from benchmarks.speed.measuring import seconds
from reidloop_engine.recipes.schema import DexRecipe
from reidloop_engine.training.dex import Dex

BATCH, DIMENSION, DOMAINS = 32, 2048, 3
KINDS = {
    "DEX": DexRecipe("domain"),
    "DEXLite": DexRecipe("domain", sampled_classes=2000),
    "DEXLite, diagonal": DexRecipe("domain", sampled_classes=2000, diagonal=True),
}


def _step(dex: Dex, weights: torch.Tensor) -> None:
    features = torch.randn(BATCH, DIMENSION, requires_grad=True)
    labels = torch.randint(len(weights), (BATCH,))
    dex.observe(features, labels)
    loss = functional.cross_entropy(*dex.logits(features, weights, labels, 7.5, np.random.default_rng(0)))
    torch.autograd.grad(loss, [features, weights])


def _cost(recipe: DexRecipe, classes: int) -> tuple[float, float]:
    """Seconds, and the most megabytes that the step's tensors took at once."""
    dex = Dex(recipe, [label % DOMAINS for label in range(classes)], DIMENSION)
    step = partial(_step, dex, torch.randn(classes, DIMENSION, requires_grad=True))
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiled:
        step()
    events = [event for event in profiled.profiler.kineto_results.events() if event.name() == "[memory]"]
    held = np.cumsum([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())])
    return median(seconds(step) for _ in range(3)), held.max() / 1e6


def dexlite() -> None:
    """DEXLite's time and memory against DEX's, on the CPU."""
    rows = []
    for classes in (2_000, 20_000):
        costs = {name: _cost(recipe, classes) for name, recipe in KINDS.items()}
        whole_time, whole_memory = costs["DEX"]
        rows += [
            [
                f"{classes:,}",
                name,
                f"{time:.3f} ({time / whole_time:.1%})",
                f"{peak:.0f} ({peak / whole_memory:.0%})",
            ]
            for name, (time, peak) in costs.items()
        ]
    typer.echo(table(["Classes", "Loss", "Seconds", "Peak MB"], rows))
