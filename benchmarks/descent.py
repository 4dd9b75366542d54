"""How far condensation lowers its matching distance, on the images as they are stored.

python -m benchmarks.descent ARCHIVES --cache DIR [--recipe R] [--set FIELD=VALUE]
"""

import time
from dataclasses import replace
from statistics import fmean
from typing import Annotated

import typer

from benchmarks.lifelong import Archives, Cache, load_recipe
from benchmarks.results import table
from benchmarks.sites import Sites
from benchmarks.stream import Stream
from reidloop.cli.uploads import Overrides
from reidloop_engine.memory.condense import Condenser
from reidloop_engine.memory.memory import choose_people
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.schema import MemoryRecipe

COLUMNS = ["Pixels' optimiser", "Distance before", "After", "Fall, %", "Grey levels", "CPU seconds a person"]


def measure(stream: Stream, memory: MemoryRecipe, people: slice, checkpoints: int) -> list[str]:
    images = stream.update(0).images
    chosen = choose_people(images, memory.people, [], stream.recipe.seed)[people]
    trained = stream.model(0).value().trained.checkpoints[:checkpoints]
    began = time.process_time()
    batches = [*Condenser(images, trained, replace(stream.recipe, memory=memory), stream.runtime).run(chosen)]
    seconds = (time.process_time() - began) / len(chosen)
    before, after, change = (
        fmean(getattr(batch, name) for batch in batches)
        for name in ("distance_before", "distance_after", "pixel_change")
    )
    return [f"{figure:,.1f}" for figure in (before, after, 100 * (1 - after / before), change, seconds)]


def main(
    archives: Archives,
    cache: Cache,
    recipe: str = "paper-small",
    assignments: Overrides = None,
    site: str = "market",
    people: Annotated[int, typer.Option(min=1)] = 16,
    skip: Annotated[int, typer.Option(help="Leave out the first people, on whom it was tuned.")] = 4,
) -> None:
    stream = Stream(Sites(archives, cache), [site], load_recipe(recipe, assignments or []), Pretrained())
    ours = stream.recipe.memory
    rows = {
        "As published": MemoryRecipe(),
        "The recipe's, with plain gates": replace(ours, gate_width=0),
        "The recipe's": ours,
    }
    drawn = slice(skip, skip + people)
    typer.echo(
        table(COLUMNS, ([name, *measure(stream, one, drawn, ours.checkpoints)] for name, one in rows.items()))
    )


if __name__ == "__main__":
    typer.run(main)
