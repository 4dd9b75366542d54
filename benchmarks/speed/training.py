"""The training loop, on generated images."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from statistics import median
from typing import IO, Annotated

import torch
import typer

from benchmarks.lifelong import load_recipe
from benchmarks.results import table
from benchmarks.speed.measuring import in_a_new_process, peak_gigabytes, seconds
from reidloop.cli.uploads import Overrides
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.image_set import ImageSet, Label, read_pack, write_pack
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.recipes.named import DEFAULT
from reidloop_engine.recipes.schema import Recipe
from reidloop_engine.runtime import Runtime
from reidloop_engine.style.network import StyleModel
from reidloop_engine.training.batches import draw, load, make_batches
from reidloop_engine.training.task import Task
from reidloop_engine.training.trainer import Trainer

MARKET_PEOPLE, MARKET_IMAGES = 751, 12_936
ENDLESS = 10**6
Steps = Annotated[int, typer.Option(help="Timed steps of each kind.")]


def generated_pack(people: int, images: int, file: IO[bytes]) -> ImageSet:
    """On disk, like the service's. The drawings repeat, which changes no cost."""
    photos = [GeneratedSite(0).photo(person) for person in range(64)]
    labels = [Label(str(index % people)) for index in range(images)]
    write_pack(ImageSet(labels, lambda index: photos[index % len(photos)]), file)
    return read_pack(file)


def untrained(recipe: Recipe, images: ImageSet, memories: dict[str, ImageSet]) -> Trainer:
    """With random weights, which cost the same and need no download."""
    embedder = Embedder(recipe.network)
    for weight in embedder.parameters():
        if weight.dim() > 1:
            torch.nn.init.normal_(weight, std=0.02)
    task = Task(recipe, "new", images, StyleModel(), memories, StyleModel())
    return Trainer(task, embedder, ENDLESS, Runtime.detect(recipe.train.precision), first=False)


def as_memory(images: ImageSet, recipe: Recipe) -> ImageSet:
    """Of the kind that the recipe makes, since the two are replayed differently."""
    return images if recipe.memory.is_of_people else replace(images, labels=[Label("")] * len(images))


def _run(steps: Iterator[object], count: int) -> float:
    return seconds(lambda: list(islice(steps, count))) / count


def throughput(assignments: Overrides = None, steps: Steps = 12) -> None:
    """Whole steps of a later update, against the same step on a batch that is ready on the device."""
    recipe = load_recipe("default", assignments or [])
    with tempfile.TemporaryFile() as file:
        images = generated_pack(100, 2000, file)
        trainer = untrained(recipe, images, {"old": as_memory(images, recipe)})
        fixed = make_batches(trainer.task, load(draw(trainer.task, 0), recipe.network), 0, trainer.runtime)
        whole, bare = trainer.run(), iter(lambda: trainer.take_step(fixed), None)
        _run(whole, 3)
        rounds = [(_run(whole, -(-steps // 3)), _run(bare, -(-steps // 3))) for _ in range(3)]
    ours, theirs = (
        sum(len(batch.pixels) for batch in fixed) / median(one) for one in zip(*rounds, strict=True)
    )
    typer.echo(
        f"On {trainer.runtime.device.type} in {trainer.runtime.precision}: {ours:.1f} images/s with loading "
        f"and augmentation, and {theirs:.1f} without, which is {ours / theirs:.0%}. "
        f"The peak was {peak_gigabytes():.2f} GB."
    )


def _cost_at(times_market: int, earlier_sites: int, steps: int) -> tuple[float, float]:
    recipe = replace(DEFAULT, train=replace(DEFAULT.train, images_per_classifier_row=1))
    with tempfile.TemporaryFile() as site, tempfile.TemporaryFile() as kept:
        images = generated_pack(times_market * MARKET_PEOPLE, times_market * MARKET_IMAGES, site)
        memory = as_memory(generated_pack(recipe.memory.people, 2 * recipe.memory.people, kept), recipe)
        running = untrained(recipe, images, {f"old{number}": memory for number in range(earlier_sites)}).run()
        _run(running, 2)
        return median(_run(running, 1) for _ in range(steps)), peak_gigabytes()


def scaling(steps: Steps = 8) -> None:
    """A step's time and the peak of memory, with a larger site and with more earlier ones."""
    sizes = [(1, 1), (10, 1), (1, 20)]
    costs = [in_a_new_process(partial(_cost_at, *size, steps)) for size in sizes]
    rows = (
        [
            *map(str, size),
            *(f"{ours:.2f} ({ours / first:.2f}x)" for ours, first in zip(cost, costs[0], strict=True)),
        ]
        for size, cost in zip(sizes, costs, strict=True)
    )
    typer.echo(table(["Times Market's size", "Earlier sites", "Seconds a step", "Peak GB"], rows))
