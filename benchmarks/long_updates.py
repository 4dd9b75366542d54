"""What Market loses as the update that follows it gets longer.

python -m benchmarks.long_updates ARCHIVES --cache DIR [--recipe R] [--steps N ...]
"""

from typing import Annotated

import typer

from benchmarks.lifelong import Archives, Cache, load_recipe
from benchmarks.results import table
from benchmarks.sites import Sites
from benchmarks.stream import Stream
from benchmarks.studies import SHORT, SITES
from reidloop.cli.uploads import Overrides
from reidloop_engine.evaluation.probes import estimate_loss
from reidloop_engine.memory.memory import as_image_set
from reidloop_engine.networks.pretrained import Pretrained


def main(
    archives: Archives,
    cache: Cache,
    recipe: str = "default",
    steps: Annotated[
        list[int] | None, typer.Option(help="The update's lengths. Default: 80 and 800.")
    ] = None,
    assignments: Overrides = None,
) -> None:
    trunk = Stream(Sites(archives, cache), SITES[:2], load_recipe("default", SHORT), Pretrained())
    parent = trunk.model(0).value().trained.embedder
    before = trunk.scores(trunk.model(0), SITES[0]).value().map

    def row(count: int) -> list[str]:
        stream = trunk.branch(1, load_recipe(recipe, [*SHORT, f"train.steps={count}", *(assignments or [])]))
        model, memory = stream.model(1), as_image_set(stream.memory(0).value().images)
        old, new = (stream.scores(model, site).value().map for site in stream.order)
        estimate = estimate_loss(parent, model.value().trained.embedder, memory, stream.runtime)
        return [str(count), *(f"{one:.1f}" for one in (old, new, before - old, estimate))]

    typer.echo(table(["Steps", *trunk.order, "Lost", "The gate's estimate"], map(row, steps or [80, 800])))


if __name__ == "__main__":
    typer.run(main)
