"""Time to a first useful model, against the field's usual one."""

from dataclasses import replace
from functools import partial
from typing import Annotated

import typer

from benchmarks.lifelong import Archives, Cache
from benchmarks.sites import Sites
from benchmarks.speed.measuring import seconds
from reidloop_engine.evaluation.evaluate import evaluate
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.named import DEFAULT, PAPER_LITE
from reidloop_engine.recipes.schema import Recipe
from reidloop_engine.runtime import Runtime
from reidloop_engine.training.task import Task
from reidloop_engine.training.trainer import Trainer

GOAL = 50
PATIENCE = 10
USUAL = replace(
    PAPER_LITE,
    train=replace(
        PAPER_LITE.train,
        people_per_batch=16,
        precision="float32",
        schedule="cosine",
        images_per_classifier_row=1,
    ),
)


def first_model(
    archives: Archives,
    cache: Cache,
    steps: Annotated[list[int] | None, typer.Option(help="Our schedules to try, in turn.")] = None,
) -> None:
    """Time to 50 mAP on Market, against ResNet-50 with ten times as long. Scoring is not timed."""
    sites = Sites(archives, cache)
    images, evaluation = (sites.open(sites.pack("market", split)) for split in ("train", "evaluation"))

    def trainer(recipe: Recipe, count: int) -> Trainer:
        start = Embedder.from_pretrained(recipe.network, Pretrained())
        return Trainer(
            Task(recipe, "market", images), start, count, Runtime.detect(recipe.train.precision), first=True
        )

    def report(name: str, trained: Trainer, took: float) -> float:
        score = evaluate(trained.result(), evaluation, Runtime.detect()).map
        typer.echo(f"{name}: {score:.1f} mAP after {trained.step} steps in {took:.0f} s.")
        return score

    for count in steps or [20, 30, 45, 70, 100]:
        ours = trainer(DEFAULT, count)
        took = seconds(partial(list, ours.run()))
        if report(DEFAULT.name, ours, took) >= GOAL:
            break

    # The baseline's schedule is fitted to its allowance, so that it ends on a decayed rate as ours does.
    theirs = trainer(USUAL, 10**6)
    running = theirs.run()
    spent = seconds(lambda: next(running))
    while theirs.step < theirs.steps:
        spent += (latest := seconds(lambda: next(running)))
        theirs.steps = theirs.step + max(0, round((PATIENCE * took - spent) / latest))
    report("ResNet-50", theirs, spent)
