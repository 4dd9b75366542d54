"""The two pieces that are no benchmark of their own."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.lifelong import Cache, load_recipe, run_stream
from benchmarks.machine import processor
from benchmarks.results import table
from benchmarks.sites import Sites
from benchmarks.stream import Stream
from reidloop.cli.uploads import Overrides
from reidloop_engine.gpu import IS_FULL, examine_gpu
from reidloop_engine.networks.pretrained import Pretrained

app = typer.Typer(add_completion=False)


@app.command()
def machine(cpu: Annotated[bool, typer.Option("--cpu", help="A CPU will do.")] = False) -> None:
    """Says what the figures were measured on. Its imports also show a missing package early."""
    gpu = examine_gpu()
    fault = IS_FULL if gpu.is_full else gpu.explanation
    if fault and not cpu:
        raise SystemExit(f"No GPU can be used. {fault} To rehearse on a CPU, add --tiny.")
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "timm", "pillow"))
    typer.echo(
        f"{'No GPU' if fault else gpu.cards}; {processor()}; Python {platform.python_version()}, {packages}."
    )


@app.command()
def stages(
    recipe: str,
    sites: list[str],
    archives: Annotated[Path, typer.Option()],
    cache: Cache,
    pretrained: Path | None = None,
    assignments: Overrides = None,
) -> None:
    """Every stage of a first and a later update, with its seconds."""
    stream = Stream(
        Sites(archives, cache), sites, load_recipe(recipe, assignments or []), Pretrained(pretrained)
    )
    updates = run_stream(stream, [], costs=True).updates
    trained = stream.model(0).value().trained
    stream.update(0).review_labels(trained.checkpoints, trained.steps)
    names = [*updates[-1].stage_seconds]
    rows = (
        [one.site, *(f"{one.stage_seconds[name]:.1f}" if name in one.stage_seconds else "" for name in names)]
        for one in updates
    )
    typer.echo(table([f"Seconds on {stream.runtime.device.type}, generated sites", *names], rows))


if __name__ == "__main__":
    app()
