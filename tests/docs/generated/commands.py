"""The commands page, from the command's own help."""

import inspect
import re
from collections import Counter

from typer.main import get_command

from reidloop.cli.main import app
from tests.docs.generated.markdown import code, page

INTRODUCTION = """
These are the subcommands of `reidloop`. [The API page](api.md#finding-the-service) says how they find the
service. Every command that prints a result also takes `--json`, which prints it as JSON. The command calls
a site a `domain`. An argument in brackets may be left out, and options that several commands share are
[explained once, at the end](#shared-options).
"""


def commands_page():
    commands = dict(_commands(get_command(app), "reidloop"))
    uses = Counter(_explained(one) for command in commands.values() for one in _inputs(command))
    repeated = sorted(line for line, count in uses.items() if count > 1 and re.match(r"- `-.*`: ", line))
    # An option that means one thing here and another there stays with its commands.
    meanings = Counter(_flags(line) for line in repeated)
    shared = [line for line in repeated if meanings[_flags(line)] == 1]
    sections = (_section(name, command, shared) for name, command in commands.items())
    return page("Commands", INTRODUCTION, *sections, "## Shared options", "\n".join(shared))


def _commands(group, prefix):
    for name, command in group.commands.items():
        is_group = hasattr(command, "commands")
        if not command.hidden and (not is_group or command.invoke_without_command):
            yield f"{prefix} {name}", command
        if is_group:
            yield from _commands(command, f"{prefix} {name}")


def _inputs(command):
    return [one for one in command.params if "--json" not in one.opts and not one.hidden]


def _section(name, command, shared):
    inputs = _inputs(command)
    arguments = [one for one in inputs if _is_argument(one)]
    usage = [_names(one)[0] if one.required else f"[{_names(one)[0]}]" for one in arguments]
    own = [one for one in inputs if _explained(one) not in ("", *shared)]
    others = [_names(one)[0] for one in inputs if one not in (*own, *arguments)]
    summary = inspect.cleandoc(command.help or "") + (f" Shared options: {code(others)}." if others else "")
    parts = (f"## {' '.join([name, *usage])}", summary, "\n".join(map(_explained, own)))
    return "\n\n".join(filter(None, parts))


def _is_argument(one):
    return one.param_type_name == "argument"


def _names(one):
    return [one.name.upper()] if _is_argument(one) else one.opts + one.secondary_opts


def _flags(line):
    return line.partition(": ")[0]


def _explained(one):
    """Gives the list's line for an input. An argument with no help gets none: the heading names it."""
    default = one.default
    if isinstance(default, bool):
        default = one.opts[0] if default else next(iter(one.secondary_opts), None)
    sentences = [one.help] if one.help else []
    if one.required and not _is_argument(one):
        sentences.append("It is required.")
    elif not one.required and default is not None:
        sentences.append(f"Default: `{default}`.")
    if not sentences:
        return "" if _is_argument(one) else f"- {code(_names(one))}"
    return f"- {code(_names(one))}: {' '.join(sentences)}"
