"""Time to a first useful model, against torchreid's ResNet-50."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.lifelong import Archives, Cache
from benchmarks.sites import Sites
from benchmarks.speed.measuring import seconds
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.evaluation.evaluate import evaluate
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.named import DEFAULT
from reidloop_engine.runtime import Runtime
from reidloop_engine.training.task import Task
from reidloop_engine.training.trainer import Trainer

GOAL = 60
ALLOWANCES = (2.5, 5, 10)  # torchreid's time, in multiples of ours
DECAYED_SHARE = 0.2  # of each allowance, so that torchreid ends on a low rate as ours does


def our_seconds(images: ImageSet, evaluation: ImageSet, schedules: list[int]) -> float:
    runtime = Runtime.detect(DEFAULT.train.precision)
    for steps in schedules:
        start = Embedder.from_pretrained(DEFAULT.network, Pretrained())
        trainer = Trainer(Task(DEFAULT, "market", images), start, steps, runtime, first=True)
        took = seconds(partial(list, trainer.run()))
        score = evaluate(trainer.result(), evaluation, runtime).map
        typer.echo(f"{DEFAULT.name}: {score:.1f} mAP after {steps} steps in {took:.0f} s.")
        if score >= GOAL:
            return took
    raise typer.BadParameter(f"No schedule reached {GOAL} mAP. Try more --steps.")


def first_model(
    archives: Archives,
    cache: Cache,
    steps: Annotated[list[int] | None, typer.Option(help="Our schedules to try, in turn.")] = None,
    heights: Annotated[
        list[int] | None, typer.Option("--height", help="Of torchreid's images. Default: 128 and 256.")
    ] = None,
) -> None:
    """Time to 60 mAP on Market, against torchreid with up to ten times as long. Scoring is not timed."""
    if not find_spec("torchreid"):
        raise typer.BadParameter("Install torchreid from github.com/KaiyangZhou/deep-person-reid.")
    from benchmarks.speed.torchreid_run import TorchreidRun

    sites = Sites(archives, cache)
    images, evaluation = (sites.open(sites.pack("market", split)) for split in ("train", "evaluation"))
    took = our_seconds(images, evaluation, steps or [60, 70, 85, 100])
    for height in heights or [128, 256]:
        with TemporaryDirectory(dir=cache) as folder:
            trunk = TorchreidRun(images, Path(folder), height)
            for allowance in ALLOWANCES:
                trunk.train_until(allowance * took * (1 - DECAYED_SHARE))
                run = trunk.decayed()
                run.train_until(allowance * took)
                score = run.score(evaluation)
                typer.echo(
                    f"torchreid at {height}x{height // 2}: {score:.1f} mAP after {run.steps} steps "
                    f"in {run.seconds:.0f} s, or {run.seconds / took:.1f} times ours."
                )
                if score >= GOAL:
                    break
