"""The command's tree."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from itertools import takewhile
from typing import Annotated

import typer

from reidloop import __version__
from reidloop.cli import (
    access,
    galleries,
    jobs,
    links,
    models,
    people,
    privacy,
    scores,
    search,
    sites,
    uploads,
    webhooks,
)
from reidloop.cli.output import CommandError, report, say
from reidloop.errors import ReidloopError

HOST_COMMANDS = {
    "Run the service": ("serve", "worker", "migrate", "demo", "doctor", "fetch", "backup", "restore"),
    "Use it": ("check", "crops"),
}
ANY_ARGUMENTS = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}

app = typer.Typer(
    help="Keep one person re-identification model current as new sites arrive. "
    "REIDLOOP_URL and REIDLOOP_API_KEY name the service; by default it is the one on this machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


# The commands that need the engine or the services, which `reidloop-client` does not install.


def add_host_commands(app: typer.Typer) -> None:
    installed: dict[str, Callable[..., None]] = {}
    if find_spec("reidloop_host"):
        installed = {one.__name__: one for one in import_module("reidloop_host.commands").COMMANDS}
    for panel, names in HOST_COMMANDS.items():
        for name in names:
            if installed:
                app.command(name, rich_help_panel=panel)(installed[name])
            else:
                app.command(name, rich_help_panel=panel, context_settings=ANY_ARGUMENTS)(_not_installed)


def _not_installed(context: typer.Context) -> None:
    """Needs the full install: pip install reidloop."""
    raise CommandError(
        "not_installed",
        f"`reidloop {context.info_name}` needs the full install, and only reidloop-client is installed here. "
        "Run: pip install reidloop",
    )


add_host_commands(app)
for command in (galleries.enrol_vectors, galleries.export_vectors, galleries.relabel):
    galleries.gallery.command()(command)
models.models.command()(models.prune)
scores.add_commands(models.models, jobs.jobs)
for use in (uploads.upload, uploads.update, search.search, search.detect, models.export):
    app.command(rich_help_panel="Use it")(use)
app.command(rich_help_panel="Use it")(access.dashboard)
app.add_typer(sites.domains, name="domains", rich_help_panel="Use it")
app.add_typer(links.links, name="links", rich_help_panel="Use it")
app.add_typer(uploads.transfers, name="transfers", rich_help_panel="Use it")
app.add_typer(jobs.jobs, name="jobs", rich_help_panel="Use it")
app.add_typer(models.models, name="models", rich_help_panel="Use it")
app.add_typer(galleries.gallery, name="gallery", rich_help_panel="Use it")
app.add_typer(people.people, name="people", rich_help_panel="Use it")
for care in (privacy.erase, privacy.erasures, privacy.inventory, access.audit):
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
