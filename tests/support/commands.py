"""The command, without a process of its own."""

import gc
import json

from typer.main import get_command
from typer.testing import CliRunner

from reidloop.cli.main import app
from reidloop_services.core.settings import Settings


def run(*arguments, environment, status=0, typed=None):
    """Gives what it printed, parsed if that is JSON. A ReidloopError is raised."""
    variables = {name: str(value) for name, value in environment.items()}
    done = CliRunner().invoke(app, [*map(str, arguments)], env=variables, input=typed, catch_exceptions=False)
    gc.unfreeze()  # Or the connections of earlier commands would never be collected.
    assert done.exit_code == status, done.output
    return json.loads(done.stdout) if "--json" in arguments else done.output


def queues_of(arguments):
    """Those that a container's command works on. A wrong command raises."""
    name, *rest = arguments
    parsed = get_command(app).commands[name].make_context(name, rest).params
    return parsed["queues"].split(",") if name == "worker" else []


def settings_of(environment):
    """A container's variables, of which none may be unknown."""
    ours = {name: value for name, value in environment.items() if name.startswith("REIDLOOP_")}
    values = {name.removeprefix("REIDLOOP_").lower(): value for name, value in ours.items()}
    assert values.keys() <= Settings.model_fields.keys()
    return Settings(**{name: value for name, value in values.items() if value})
