"""The command's tree."""

import sys

import typer

from reidloop.cli import (
    access,
    dashboard,
    domains,
    galleries,
    jobs,
    models,
    privacy,
    pruning,
    search,
    sites,
    transfers,
)
from reidloop.cli.host_commands import add_host_commands
from reidloop.cli.output import say
from reidloop.errors import ApiError, ReidloopError

KEY_HINT = "Set REIDLOOP_API_KEY or, for a service on this machine, REIDLOOP_HOME to its home folder."

app = typer.Typer(
    help="Keep one person re-identification model current as new sites arrive. "
    "REIDLOOP_URL and REIDLOOP_API_KEY name the service; by default it is the one on this machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
add_host_commands(app)
models.models.command()(pruning.prune)
for use in (sites.upload, sites.update, search.search, models.export):
    app.command(rich_help_panel="Use it")(use)
app.command(rich_help_panel="Use it")(dashboard.dashboard)
app.add_typer(domains.domains, name="domains", rich_help_panel="Use it")
app.add_typer(transfers.transfers, name="transfers", rich_help_panel="Use it")
app.add_typer(jobs.jobs, name="jobs", rich_help_panel="Use it")
app.add_typer(models.models, name="models", rich_help_panel="Use it")
app.add_typer(galleries.gallery, name="gallery", rich_help_panel="Use it")
for care in (privacy.erase, privacy.erasures, privacy.inventory, access.audit):
    app.command(rich_help_panel="Privacy and access")(care)
app.add_typer(access.keys, name="keys", rich_help_panel="Privacy and access")


def main() -> None:
    try:
        app(prog_name="reidloop")
    except (ReidloopError, OSError) as error:
        say(f"Error: {error}", "red", aside=True)
        if isinstance(error, ApiError) and error.status == 401:
            say(KEY_HINT, aside=True)
        sys.exit(1)
