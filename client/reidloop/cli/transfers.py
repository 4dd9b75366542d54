"""`transfers`."""

from collections.abc import Sequence

import typer

from reidloop.cli.output import AsJson, emit, say, table
from reidloop.cli.views import short_time
from reidloop.client import Client
from reidloop.types import Transfer

transfers = typer.Typer(help="List and delete large uploads that have arrived in part.")


@transfers.callback(invoke_without_command=True)
def list_transfers(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        with Client() as client:
            emit(list(client.transfers()), as_json, _show)


@transfers.command()
def delete(transfer_id: str, as_json: AsJson = False) -> None:
    """Delete the parts now, without waiting for them to expire."""
    with Client() as client:
        gone = client.abandon_transfer(transfer_id)
        emit(gone, as_json, lambda one: say(f"Deleted {one['received_bytes']:,} bytes."))


def _show(found: Sequence[Transfer]) -> None:
    def row(one: Transfer) -> list[object]:
        arrived = f"{one['received_bytes'] / one['bytes']:.0%} of {one['bytes']:,} bytes"
        return [one["id"], one["domain"], one["gallery"], arrived, short_time(one["expires_at"])]

    table(["transfer", "site", "gallery", "arrived", "expires"], map(row, found))
