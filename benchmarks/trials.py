"""The papers' methods, each on its own kind of network and protocol, over three seeds.

At their full size they need a GPU. docs/measurements.md has settings that take a few hours of a CPU.

python -m benchmarks.trials pr2r|drawn|teachers|dex ARCHIVES --cache DIR [--set FIELD=VALUE]
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from typing import Annotated

import typer

from benchmarks.cache import Stage
from benchmarks.lifelong import FINE_TUNING, RAW_MEMORY, Archives, Cache, load_recipe
from benchmarks.results import table
from benchmarks.sites import Sites, SmallerSites, SmallerTests
from benchmarks.stream import Model, Stream, override
from reidloop.cli.uploads import Overrides
from reidloop_engine.evaluation.evaluate import evaluate
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.update import run_to_the_end

app = typer.Typer(help=__doc__)
Seeds = Annotated[int, typer.Option(min=2)]
Supplied = Annotated[Path | None, typer.Option(help="The folder of supplied weights.")]

REPLAYS = {
    "Fine-tuning": FINE_TUNING,
    "Raw replay": [*RAW_MEMORY, "replay.style_weight=0"],
    "Condensation": ["replay.style_weight=0"],
    "Condensation with style": [],
}
DRAWN_REPLAYS = {
    "Drawn people": [],
    "Drawn people, with style": ["replay.style_weight=0.2"],
    "Raw replay": RAW_MEMORY,
    "No replay": ["replay.weight=0"],
}
SHORT_UPDATES = [
    *("network.height=84", "network.width=42", "train.images_per_classifier_row=1"),
    *("train.first_epochs=1", "train.later_epochs=0.6", "memory.people=120", "style.steps=100"),
]
SMALLER_NETWORK = ["network.height=70", "network.width=28", "train.steps=60", "train.people_per_batch=16"]
TEACHINGS = {
    "A new lineage, with no teacher": ([*SMALLER_NETWORK, "replay.weight=0"], True),
    "A new lineage": (SMALLER_NETWORK, True),
    "A brought model, with no replay": (["replay.weight=0"], False),
    "A brought model": ([], False),
}
DEX_BASELINE = [
    *("network.instance_norm=true", "train.centre_weight=5e-4", "train.erase_probability=0.1"),
    *("train.optimizer=adamw", "train.learning_rate=3.5e-4", "train.head_learning_rate=3.5e-4"),
    *("train.people_per_batch=8", "train.first_epochs=60", "train.label_smoothing=0.1"),
]
AUGMENTATIONS = {
    "ISDA": ["dex.covariance=class"],
    "DEX": ["dex.covariance=domain"],
    # The paper samples 2,000 of 18,530 classes, and these sites have 1,316.
    "DEXLite": ["dex.covariance=domain", "dex.diagonal=true", "dex.sampled_classes=140"],
}


def mean_map(stream: Stream, model: Stage[Model], sites: Sequence[str]) -> float:
    return fmean(stream.scores(model, site).value().map for site in sites)


def over_seeds(
    stream: Stream, model: Callable[[int], Stage[Model]], seeds: int, columns: Sequence[Sequence[str]]
) -> list[str]:
    """For each column's sites, the mean mAP and its standard deviation between seeds."""
    scores = ([mean_map(stream, model(seed), sites) for seed in range(seeds)] for sites in columns)
    return [f"{fmean(own):.1f} ± {stdev(own):.1f}" for own in scores]


def curve(stream: Stream, model: Stage[Model], site: str) -> str:
    """It shows whether training has flattened."""
    scores = ", ".join(f"{one:.1f}" for one in stream.checkpoint_maps(model, site).value())
    return f"mAP on {site} at each checkpoint: {scores}\n"


def replays(trunk: Stream, rows: Mapping[str, Sequence[str]], seeds: int, unseen: Sequence[str]) -> str:
    """The seeds of the last update share its parent, its memories and its styles."""
    columns = [*([site] for site in trunk.order), trunk.order, unseen]

    def row(name: str) -> list[str]:
        stream = trunk.changed(*rows[name])
        return [name, *over_seeds(stream, partial(stream.reseeded, len(trunk.order) - 1), seeds, columns)]

    return table(["mAP", *trunk.order, "Seen-Avg", "Unseen-Avg"], map(row, rows))


@app.command()
def drawn(
    archives: Archives,
    cache: Cache,
    assignments: Overrides = None,
    seen: str = "market,cuhk03",
    unseen: str = "viper",
    seeds: Seeds = 3,
) -> None:
    """A memory of drawn people against photographs, in a short `default`."""
    recipe = load_recipe("default", [*SHORT_UPDATES, *(assignments or [])])
    trunk = Stream(SmallerTests(archives, cache), seen.split(","), recipe, Pretrained())
    typer.echo(replays(trunk, DRAWN_REPLAYS, seeds, unseen.split(",")))


@app.command()
def teachers(
    archives: Archives, cache: Cache, assignments: Overrides = None, seen: str = "market,cuhk03"
) -> None:
    """What the second update keeps of the first site, as a new lineage, and from a model with no memory."""
    recipe = load_recipe("default", [*SHORT_UPDATES, *(assignments or [])])
    stream = Stream(SmallerTests(archives, cache), seen.split(","), recipe, Pretrained())
    parent, update = stream.model(0).value().trained.embedder, stream.update(1)
    tests = [stream.sites.open(stream.sites.pack(site, "evaluation")) for site in stream.order]

    def scores(model: Embedder) -> list[str]:
        return [f"{evaluate(model, one, stream.runtime).map:.1f}" for one in tests]

    def row(name: str, changes: Sequence[str], fresh: bool) -> list[str]:
        own = replace(update, recipe=override(recipe, changes), past=update.past if fresh else {})
        return [name, *scores(run_to_the_end(own.trainer(parent, None, fresh=fresh)).embedder)]

    rows = [["The parent", *scores(parent)], *(row(name, *how) for name, how in TEACHINGS.items())]
    typer.echo(table(["mAP", *stream.order], rows))


@app.command()
def pr2r(
    archives: Archives,
    cache: Cache,
    assignments: Overrides = None,
    seen: str = "market,cuhk03",
    unseen: str = "cuhk01,ward",
    seeds: Seeds = 3,
    pretrained: Supplied = None,
) -> None:
    """Condensation and style against raw replay, on a ResNet."""
    order = seen.split(",")
    trunk = Stream(
        Sites(archives, cache), order, load_recipe("paper-small", assignments or []), Pretrained(pretrained)
    )
    typer.echo(curve(trunk, trunk.model(0), order[0]))
    typer.echo(replays(trunk, REPLAYS, seeds, unseen.split(",")))
    figures = trunk.memory(0).value().figures
    before, after = figures["distance_before"], figures["distance_after"]
    typer.echo(f"\nCondensation took the matching distance from {before:,.0f} to {after:,.0f}.")


@app.command()
def dex(
    archives: Archives,
    cache: Cache,
    assignments: Overrides = None,
    sources: Annotated[str, typer.Option(help="The last is held out for tuning.")] = "viper,cuhk03,market",
    unseen: str = "cuhk01,ward",
    strengths: Annotated[list[float] | None, typer.Option("--strength", help="One to try.")] = None,
    seeds: Seeds = 3,
    people: Annotated[int | None, typer.Option(min=2, help="Cut each source to this many.")] = None,
    pretrained: Supplied = None,
) -> None:
    """Each augmentation's strength is tuned on one source, and then it trains on all of them."""
    recipe = load_recipe("paper-small", [*DEX_BASELINE, *(assignments or [])])
    sites = SmallerSites(archives, cache, people) if people else Sites(archives, cache)
    baseline = Stream(sites, sources.split(","), recipe, Pretrained(pretrained))
    *others, held_out = baseline.order
    typer.echo(curve(baseline, baseline.joint_model(), others[0]))
    tested = unseen.split(",")

    def cells(stream: Stream) -> list[str]:
        columns = [*([site] for site in tested), tested]
        return over_seeds(stream, lambda seed: stream.changed(f"seed={seed}").joint_model(), seeds, columns)

    def row(name: str) -> list[str]:
        tried = (
            baseline.changed(*AUGMENTATIONS[name], f"dex.strength={one}")
            for one in strengths or [0.3, 1.5, 7.5]
        )
        best = max(tried, key=lambda one: mean_map(one, replace(one, order=others).joint_model(), [held_out]))
        return [name, f"{best.recipe.dex.strength:g}", *cells(best)]

    rows = [["Baseline", "", *cells(baseline)], *map(row, AUGMENTATIONS)]
    typer.echo(table(["mAP", "Strength", *tested, "Unseen-Avg"], rows))


if __name__ == "__main__":
    app()
