"""The command's tree."""

import sys
from itertools import takewhile
from typing import Annotated

import typer

from reidloop import __version__
from reidloop.cli import (
    access,
    dashboard,
    domains,
    erasing,
    galleries,
    jobs,
    links,
    models,
    people,
    privacy,
    pruning,
    scoring,
    search,
    sites,
    transfers,
    vectors,
    webhooks,
)
from reidloop.cli.failures import report
from reidloop.cli.host_commands import add_host_commands
from reidloop.cli.output import say
from reidloop.errors import ReidloopError

app = typer.Typer(
    help="Keep one person re-identification model current as new sites arrive. "
    "REIDLOOP_URL and REIDLOOP_API_KEY name the service; by default it is the one on this machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
add_host_commands(app)
for command in (vectors.enrol_vectors, vectors.export_vectors, vectors.relabel):
    galleries.gallery.command()(command)
models.models.command()(pruning.prune)
scoring.add_commands(models.models, jobs.jobs)
for use in (sites.upload, sites.update, search.search, models.export):
    app.command(rich_help_panel="Use it")(use)
app.command(rich_help_panel="Use it")(dashboard.dashboard)
app.add_typer(domains.domains, name="domains", rich_help_panel="Use it")
app.add_typer(links.links, name="links", rich_help_panel="Use it")
app.add_typer(transfers.transfers, name="transfers", rich_help_panel="Use it")
app.add_typer(jobs.jobs, name="jobs", rich_help_panel="Use it")
app.add_typer(models.models, name="models", rich_help_panel="Use it")
app.add_typer(galleries.gallery, name="gallery", rich_help_panel="Use it")
app.add_typer(people.people, name="people", rich_help_panel="Use it")
for care in (erasing.erase, privacy.erasures, privacy.inventory, access.audit):
    app.command(rich_help_panel="Privacy and access")(care)
app.add_typer(access.keys, name="keys", rich_help_panel="Privacy and access")
app.add_typer(webhooks.webhooks, name="webhooks", rich_help_panel="Use it")


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"reidloop {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the release.")
    ] = False,
) -> None: ...


def main() -> None:
    as_json = "--json" in takewhile(lambda argument: argument != "--", sys.argv)
    try:
        # In its standalone mode, typer prints wrong usage itself.
        sys.exit(app(prog_name="reidloop", standalone_mode=not as_json))
    except (ReidloopError, OSError, typer.TyperException, typer.Abort) as error:
        report(error, as_json)
        sys.exit(error.exit_code if isinstance(error, typer.TyperException) else 1)
