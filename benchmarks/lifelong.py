"""Run any recipe through the lifelong protocol in the engine alone.

python -m benchmarks.lifelong ARCHIVES --cache DIR --output NAME [--recipe R] [--baseline B]
"""

import json
from collections.abc import Sequence
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from benchmarks import machine
from benchmarks.cache import Stage
from benchmarks.plot import plot
from benchmarks.results import Run, Update
from benchmarks.sites import Sites
from benchmarks.stream import Model, Stream, override
from reidloop.cli.uploads import Overrides
from reidloop.errors import ReidloopError
from reidloop.sites import read_recipe
from reidloop_engine.errors import RecipeError
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.named import named_recipe
from reidloop_engine.recipes.schema import Recipe

Archives = Annotated[Path, typer.Argument(help="A folder that holds SITE.zip for each site.")]
Cache = Annotated[Path, typer.Option(help="Holds images and weights. Empty it when the code changes.")]

FINE_TUNING = ["replay.frozen_neck=false"] + [
    f"replay.{field}=0"
    for field in ("weight", "style_weight", "affinity_distillation", "previous_weights_share")
]
OF_PEOPLE = ["memory.people_per_group=1"]
RAW_MEMORY = [
    *OF_PEOPLE,
    *("memory.start=kmeans", "memory.epochs=0", "memory.masked=false", "memory.max_similarity=null"),
]


class Baseline(StrEnum):
    FINE_TUNING = "fine-tuning"
    RAW_REPLAY = "raw-replay"
    JOINT = "joint"


def as_baseline(stream: Stream, baseline: Baseline) -> Stream:
    """Joint training gets as many images as the whole stream processed. The others share its first model."""
    if baseline is Baseline.JOINT:
        images = sum(stream.model(update).value().images for update in range(len(stream.order)))
        steps = round(images / (stream.recipe.train.people_per_batch * stream.recipe.train.images_per_person))
        return stream.changed("train.multi_source=true", f"train.steps={steps}", f"name={baseline}")
    changes = FINE_TUNING if baseline is Baseline.FINE_TUNING else RAW_MEMORY
    return stream.branch(1, override(stream.recipe, [*changes, f"name={baseline}"]))


def run_stream(stream: Stream, unseen: Sequence[str], *, last_only: bool = False, costs: bool = False) -> Run:
    """Without `costs`, the stages that no score depends on are left out."""
    run = Run(unseen, asdict(stream.recipe), machine.processor())
    if stream.recipe.train.multi_source:
        run.updates.append(measure(stream, stream.joint_model(), stream.order, unseen))
        return run
    for number in range(len(stream.order) - 1 if last_only else 0, len(stream.order)):
        others: list[Stage[Any]] = [stream.sites.ingested(stream.order[number])]
        others += [stream.style(number)] if stream.recipe.replay.style_weight else []
        others += [stream.memory(number), stream.audit(number)] if stream.recipe.replay.weight else []
        others += [stream.maps(number)] if number else []
        update = measure(
            stream, stream.model(number), stream.order[: number + 1], unseen, others if costs else ()
        )
        if costs and stream.recipe.replay.weight:
            update.memory = stream.memory(number).value().figures | {
                "audit": asdict(stream.audit(number).value())
            }
        run.updates.append(update)
        typer.echo(f"{update.site}: {update.map}", err=True)
    return run


def measure(
    stream: Stream,
    model: Stage[Model],
    learned: Sequence[str],
    unseen: Sequence[str],
    others: Sequence[Stage[Any]] = (),
) -> Update:
    scorings = {site: stream.scores(model, site) for site in [*learned, *unseen]}
    seconds: dict[str, float] = {}
    stages: list[Stage[Any]] = [model, *scorings.values(), *others]
    stages += [stream.vectors(model, site) for site in scorings]
    for stage in stages:
        seconds[stage.name] = seconds.get(stage.name, 0) + stage.cost().seconds
    trained, images, _ = model.value()
    return Update(
        site="all" if stream.recipe.train.multi_source else learned[-1],
        learned=list(learned),
        promoted=True,
        map={site: stage.value().map for site, stage in scorings.items()},
        rank1={site: stage.value().rank1 for site, stage in scorings.items()},
        seconds=sum(seconds.values()),
        stage_seconds=seconds,
        training={"steps": trained.steps, "images": images, "precision": stream.runtime.precision},
        peak_gigabytes=max(stage.cost().peak_gigabytes or 0 for stage in stages),
    )


def load_recipe(name_or_file: str, assignments: Sequence[str]) -> Recipe:
    try:
        base, from_file = read_recipe(name_or_file)
        return override(named_recipe(base), [*from_file, *assignments])
    except (RecipeError, ReidloopError, ValidationError) as error:
        raise typer.BadParameter(str(error)) from None


def short_default() -> Recipe:
    """`default`, for the benchmarks that need a trained model, and do not measure training."""
    return load_recipe("default", ["train.max_cpu_steps=100"])


def main(
    archives: Archives,
    cache: Cache,
    output: Annotated[Path, typer.Option(help="Gets .json, .md and .png added.")],
    recipe: Annotated[str, typer.Option(help="A name, or a recipe file.")] = "default",
    assignments: Overrides = None,
    baseline: Annotated[
        Baseline | None, typer.Option(help="Run this baseline of the recipe instead.")
    ] = None,
    seen: str = "market,cuhk03,viper",
    unseen: str = "cuhk01,ward",
    last_only: Annotated[bool, typer.Option("--last-only", help="Score the last model alone.")] = False,
    costs: Annotated[bool, typer.Option("--costs", help="Run every stage, and time a bare step.")] = False,
    pretrained: Annotated[Path | None, typer.Option(help="The folder of supplied weights.")] = None,
) -> None:
    chosen = load_recipe(recipe, assignments or [])
    stream = Stream(Sites(archives, cache), seen.split(","), chosen, Pretrained(pretrained))
    stream = as_baseline(stream, baseline) if baseline else stream
    if costs and stream.model(0).path.exists():
        raise typer.BadParameter(
            "--costs takes all of its times in one run. Give it a cache without this recipe."
        )
    run = run_stream(stream, [*filter(None, unseen.split(","))], last_only=last_only, costs=costs)
    if costs:
        run.bare_step_seconds = machine.bare_step_seconds()
    output.parent.mkdir(parents=True, exist_ok=True)
    Path(f"{output}.json").write_text(json.dumps(asdict(run), indent=2))
    Path(f"{output}.md").write_text(run.markdown() + "\n")
    plot(run, Path(f"{output}.png"))
    typer.echo(run.markdown())


if __name__ == "__main__":
    typer.run(main)
