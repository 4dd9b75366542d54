"""`dashboard`."""

from typing import Annotated

import typer

from reidloop.cli.output import AsJson, emit, say
from reidloop.client import Client


def dashboard(
    minutes: Annotated[int, typer.Option(help="How long the link may wait, up to a day.")] = 15,
    as_json: AsJson = False,
) -> None:
    """Print a link that signs in to the dashboard once, with your key's rights."""
    with Client() as client:
        emit({"url": client.sign_in_link(minutes=minutes)}, as_json, lambda link: say(link["url"]))
