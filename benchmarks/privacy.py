"""The privacy report of a first site's memory.

python -m benchmarks.privacy ARCHIVES --cache DIR
"""

import typer

from benchmarks.lifelong import Archives, Cache, load_recipe
from benchmarks.machine import processor
from benchmarks.sites import Sites
from benchmarks.stream import Stream
from reidloop.cli.sites import Overrides
from reidloop_engine.audit.summary import summarise_audit
from reidloop_engine.networks.pretrained import Pretrained


def main(
    archives: Archives,
    cache: Cache,
    site: str = "market",
    recipe: str = "default",
    assignments: Overrides = None,
) -> None:
    chosen = load_recipe(recipe, assignments or [])
    stream = Stream(Sites(archives, cache), [site], chosen, Pretrained(None))
    summary = summarise_audit(stream.audit(0).value())
    typer.echo(summary.headline)
    for finding in summary.findings:
        typer.echo(f"\n{finding.question} {finding.answer}")
        for figure in finding.figures:
            typer.echo(f"  {figure.name:44} {figure.value}")
    typer.echo(f"\nCPU seconds in {stream.runtime.precision}, on {processor()}")
    for stage in (stream.model(0), stream.memory(0), stream.audit(0)):
        typer.echo(f"  {stage.name:44} {stage.cost().processor_seconds:.0f}")


if __name__ == "__main__":
    typer.run(main)
