"""The commands that need the engine or the services, which `reidloop-client` does not install."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

import typer

from reidloop.cli.failures import CommandError

HOST_COMMANDS = {
    "Run the service": ("serve", "worker", "migrate", "demo", "doctor", "fetch", "backup", "restore"),
    "Use it": ("check", "crops"),
}
ANY_ARGUMENTS = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}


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
