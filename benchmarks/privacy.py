"""The privacy report of a site's memory.

python -m benchmarks.privacy ARCHIVES --cache DIR
"""

from typing import Annotated

import typer

from benchmarks.lifelong import Archives, Cache, load_recipe
from benchmarks.machine import processor
from benchmarks.sites import Sites
from benchmarks.stream import Stream
from reidloop.cli.uploads import Overrides
from reidloop_engine.audit.summary import summarise_audit
from reidloop_engine.networks.pretrained import Pretrained


def main(
    archives: Archives,
    cache: Cache,
    site: str = "market",
    recipe: str = "default",
    assignments: Overrides = None,
    after: Annotated[list[str] | None, typer.Option(help="A site that is learned before it.")] = None,
) -> None:
    chosen = load_recipe(recipe, assignments or [])
    stream = Stream(Sites(archives, cache), [*(after or []), site], chosen, Pretrained(None))
    last = len(stream.order) - 1
    summary = summarise_audit(stream.audit(last).value())
    typer.echo(summary.headline)
    for finding in summary.findings:
        typer.echo(f"\n{finding.question} {finding.answer}")
        for figure in finding.figures:
            typer.echo(f"  {figure.name:44} {figure.value}")
    typer.echo(f"\nCPU seconds in {stream.runtime.precision}, on {processor()}")
    for stage in (stream.model(last), stream.memory(last), stream.audit(last)):
        typer.echo(f"  {stage.name:44} {stage.cost().processor_seconds:.0f}")


if __name__ == "__main__":
    typer.run(main)
