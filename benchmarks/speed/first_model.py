"""Time to a first good model, against torchreid with the best of several settings."""

from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from pydantic import TypeAdapter

from benchmarks.lifelong import Cache
from benchmarks.results import Run
from benchmarks.sites import Sites

GOAL = 70
SITE = "market"


def first_model(
    archives: Annotated[Path, typer.Argument(help="A folder that holds `small` and `full`.")],
    ours: Annotated[
        Path, typer.Argument(exists=True, help="What `benchmarks.protocol --output` wrote, on these cores.")
    ],
    cache: Cache,
    tuning_seconds: Annotated[float, typer.Option(help="For each of torchreid's settings.")] = 600,
    allowances: Annotated[
        list[float] | None, typer.Option("--times", help="Multiples of our time. Default: 2.5, 5, 10 and 20.")
    ] = None,
) -> None:
    """Time to 70 mAP on Market `full`. Ours is a whole update, and torchreid's is its training alone."""
    if not find_spec("torchreid"):
        raise typer.BadParameter("Install torchreid from github.com/KaiyangZhou/deep-person-reid.")
    from benchmarks.speed.torchreid_run import SETTINGS, TorchreidRun, loaders_of

    update = TypeAdapter(Run).validate_json(ours.read_bytes()).updates[0]
    goal = min(GOAL, update.map[SITE])
    typer.echo(f"reidloop: {update.map[SITE]:.1f} mAP in {update.seconds:.0f} s. The goal is {goal:.1f}.")
    small, full = (Sites(archives / size, cache) for size in ("small", "full"))
    tuning, testing = (sites.open(sites.pack(SITE, "evaluation")) for sites in (small, full))
    with TemporaryDirectory(dir=cache) as folder:
        loaders, scores = loaders_of(full.open(full.pack(SITE, "train")), Path(folder)), {}
        for setting in SETTINGS:
            run = TorchreidRun(loaders, setting).finished_at(tuning_seconds)
            scores[setting] = run.score(tuning)
            typer.echo(f"{setting}: {scores[setting]:.1f} mAP on small after {run.steps} steps.")
        trunk = TorchreidRun(loaders, max(scores, key=scores.__getitem__))
        for allowance in sorted(allowances or [2.5, 5, 10, 20]):
            run = trunk.finished_at(allowance * update.seconds)
            score = run.score(testing)
            typer.echo(
                f"torchreid: {score:.1f} mAP on full after {run.steps} steps in {run.seconds:.0f} s, "
                f"or {run.seconds / update.seconds:.1f} times ours."
            )
            if score >= goal:
                break
