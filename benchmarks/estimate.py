"""The gate's estimate from probes, against what candidates truly lose.

python -m benchmarks.estimate ARCHIVES --cache DIR [--seen market,cuhk03]
"""

from typing import Annotated

import typer

from benchmarks.cache import Stage
from benchmarks.candidates import candidates
from benchmarks.lifelong import Archives, Cache, load_recipe
from benchmarks.results import table
from benchmarks.sites import Sites, SmallerTests
from benchmarks.stream import Stream
from benchmarks.trials import SHORT_UPDATES
from reidloop.cli.uploads import Overrides
from reidloop_engine.evaluation.evaluate import evaluate
from reidloop_engine.evaluation.probes import estimate_loss
from reidloop_engine.memory.memory import as_image_set
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_services.core.settings import Settings

HARMLESS, HARMFUL = 2, 5


def along(stream: Stream, sites: int) -> str:
    """What each update of a stream loses on its first few sites, beside the estimate."""

    def row(site: int, update: int) -> list[str]:
        name, models = stream.order[site], (stream.model(update - 1), stream.model(update))
        before, after = (stream.scores(one, name).value().map for one in models)
        parent, candidate = (one.value().trained.embedder for one in models)
        memory = as_image_set(stream.memory(site).value().images)
        estimate = estimate_loss(parent, candidate, memory, stream.runtime)
        return [name, stream.order[update], f"{before - after:.1f}", f"{estimate:.1f}"]

    rows = (row(site, update) for site in range(sites) for update in range(site + 1, len(stream.order)))
    return table(["Site", "While learning", "Lost", "The gate's estimate"], rows)


def main(
    archives: Archives,
    cache: Cache,
    seen: Annotated[
        str, typer.Option(help="The last but one is the site that may be lost.")
    ] = "market,cuhk03",
    updates: Annotated[bool, typer.Option(help="Include whole updates, which take longest.")] = True,
    recipe: Annotated[
        str | None, typer.Option(help="In place of made-up candidates, take this recipe's own updates.")
    ] = None,
    assignments: Overrides = None,
) -> None:
    sites, changes = Sites(archives, cache), assignments or []
    if recipe:
        own = Stream(sites, seen.split(","), load_recipe(recipe, changes), Pretrained())
        typer.echo(along(own, len(own.order) - 1))
        return
    short = load_recipe("default", [*SHORT_UPDATES, *changes])
    stream = Stream(SmallerTests(archives, cache), seen.split(","), short, Pretrained())
    last = len(stream.order) - 1
    parent, runtime = stream.model(last - 1).value().trained.embedder, stream.runtime
    images = stream.sites.open(stream.sites.pack(stream.order[last - 1], "evaluation"))
    memories = {
        "the site's colours": as_image_set(stream.memory(last - 1).value().images),
        "their own colours": None,
    }

    def true_map(way: str, amount: float, model: Embedder) -> float:
        settings = (stream.model(last - 1).path.name, seen, way, amount)
        return Stage(cache, "candidate", settings, lambda: evaluate(model, images, runtime).map).value()

    before, rows = true_map("parent", 0, parent), []
    for way, amount, make in candidates(stream, updates=updates):
        candidate = make()
        estimates = [estimate_loss(parent, candidate, one, runtime) for one in memories.values()]
        rows.append((before - true_map(way, amount, candidate), f"{way}, {amount}", estimates))
    cells = ([name, *(f"{one:.1f}" for one in (loss, *estimates))] for loss, name, estimates in sorted(rows))
    typer.echo(
        table([f"From {before:.1f} mAP", "Lost", *(f"By probes in {name}" for name in memories)], cells)
    )
    limit = Settings.model_fields["gate_max_forgetting"].default
    for column, name in enumerate(memories):
        passed = [estimates[column] <= limit for loss, _, estimates in rows if loss < HARMLESS]
        held = [estimates[column] > limit for loss, _, estimates in rows if loss >= HARMFUL]
        typer.echo(
            f"Probes in {name} pass {sum(passed)} of the {len(passed)} that lose under {HARMLESS}, "
            f"and hold {sum(held)} of the {len(held)} that lose {HARMFUL} or more."
        )


if __name__ == "__main__":
    typer.run(main)
