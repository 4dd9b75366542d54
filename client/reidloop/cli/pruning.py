"""`models prune`."""

from typing import Annotated

import typer

from reidloop.cli.output import AsJson, emit, say, table
from reidloop.client import Client
from reidloop.types import Pruning


def prune(
    versions: Annotated[list[int] | None, typer.Argument(help="Default: all that nothing needs.")] = None,
    keep: Annotated[int, typer.Option(min=0, help="How many of the newest stay, if none is named.")] = 3,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete old versions' weights, and the memories that only they replay. Their scores stay."""
    with Client() as client:
        outcome = client.prune(versions or None, keep=keep, dry_run=dry_run or not yes)
        if outcome["pruned"] and not (dry_run or yes):
            say(_summary(outcome), aside=True)
            typer.confirm("Go on?", abort=True, err=True)
            outcome = client.prune(outcome["pruned"])
    emit(outcome, as_json, _show)


def _show(outcome: Pruning) -> None:
    table(["version", "stays because"], ([one["version"], one["reason"]] for one in outcome["kept"]))
    say(_summary(outcome))


def _summary(outcome: Pruning) -> str:
    if not outcome["pruned"]:
        return "There is nothing to prune."
    return (
        f"{'This deletes' if outcome['dry_run'] else 'Deleted'} the weights of version "
        f"{', '.join(map(str, outcome['pruned']))}, and {outcome['memories']} memories "
        f"with {outcome['memory_images']} images."
    )
