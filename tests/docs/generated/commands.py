"""The commands page, from the command's own help."""

import inspect

from typer.main import get_command

from reidloop.cli.main import app
from tests.docs.generated.markdown import code, page, table

INTRODUCTION = """
These are the subcommands of `reidloop`. [The API page](api.md#finding-the-service) says how they find the
service. Every command that prints a result also takes `--json`, which prints it as JSON. The command calls
a site a `domain`.
"""


def commands_page():
    return page("Commands", INTRODUCTION, *_sections(get_command(app), "reidloop"))


def _sections(group, prefix):
    for name, command in group.commands.items():
        is_group = hasattr(command, "commands")
        if not command.hidden and (not is_group or command.invoke_without_command):
            yield _section(command, f"{prefix} {name}")
        if is_group:
            yield from _sections(command, f"{prefix} {name}")


def _section(command, name):
    inputs = [one for one in command.params if "--json" not in one.opts and not one.hidden]
    parts = [f"## {name}", inspect.cleandoc(command.help or "")]
    if inputs:
        parts.append(table(("Argument or option", "Default", "Meaning"), map(_row, inputs)))
    return "\n\n".join(filter(None, parts))


def _row(one):
    names = [one.name.upper()] if one.param_type_name == "argument" else one.opts + one.secondary_opts
    default = one.default
    if isinstance(default, bool):
        default = one.opts[0] if default else next(iter(one.secondary_opts), None)
    shown = "Required" if one.required else "" if default is None else f"`{default}`"
    return code(names), shown, one.help or ""
