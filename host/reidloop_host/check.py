"""`check`."""

from dataclasses import asdict
from typing import cast

import typer

from reidloop.cli.output import AsJson, emit
from reidloop.cli.sites import Layout, Pattern, Source, Train, UnknownId
from reidloop.cli.views import show_report
from reidloop.types import Report


def check(
    path: Source,
    layout: Layout = None,
    pattern: Pattern = None,
    unknown_id: UnknownId = None,
    train: Train = True,
    as_json: AsJson = False,
) -> None:
    """Show what ingest would make of a site, with no server. Exit 1 if it is unusable."""
    from reidloop_engine.data.ingest import ingest

    with ingest(path, layout=layout, pattern=pattern, unknown_id=unknown_id, train=train) as site:
        emit(cast(Report, asdict(site.report)), as_json, show_report)
    if site.report.errors:
        raise typer.Exit(1)
