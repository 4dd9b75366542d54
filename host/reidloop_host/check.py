"""`check`."""

from dataclasses import asdict
from typing import cast

import typer

from reidloop.cli.output import AsJson, emit
from reidloop.cli.sites import Layout, Pattern, Source, Train, UnknownId
from reidloop.cli.views import show_report
from reidloop.types import Report
from reidloop_host.explaining import explained


def check(
    path: Source,
    layout: Layout = None,
    pattern: Pattern = None,
    unknown_id: UnknownId = None,
    train: Train = True,
    as_json: AsJson = False,
) -> None:
    """Show what ingest would make of a site, with no server. Exit 1 if it is unusable."""
    from reidloop_host.cutting import report_on

    with explained("The site could not be checked."):
        report = report_on(path, layout, pattern, unknown_id, train)
    emit(cast(Report, asdict(report)), as_json, show_report)
    if report.errors:
        raise typer.Exit(1)
