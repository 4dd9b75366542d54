"""Tables for people and JSON for programs. Results go to standard output, and progress to standard error."""

import json
from collections.abc import Callable, Iterable
from typing import Annotated, TypeVar

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from reidloop.errors import ApiError, ReidloopError, UnreachableError

Value = TypeVar("Value")
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

KEY_HINT = "Set REIDLOOP_API_KEY or, for a service on this machine, REIDLOOP_HOME to its home folder."


def plain(value: object) -> Text:
    """Users' text stays text: no markup, and no escape sequence for the terminal."""
    text = "-" if value is None else f"{value:.1f}" if isinstance(value, float) else str(value)
    return Text("".join(character if character.isprintable() else "\ufffd" for character in text))


def say(message: object, style: str = "", *, aside: bool = False) -> None:
    Console(stderr=aside).print(plain(message), style=style, soft_wrap=True)


def table(columns: Iterable[str], rows: Iterable[Iterable[object]], *, aside: bool = False) -> None:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for column in columns:
        grid.add_column(plain(column), overflow="fold")
    for row in rows:
        grid.add_row(*map(plain, row))
    console = Console(stderr=aside)
    if not console.is_terminal:  # a pipe has no width, and a folded id is no use to it
        console.width = 1000
    console.print(grid)


def emit(value: Value, as_json: bool, show: Callable[[Value], None]) -> None:
    if as_json:
        print(json.dumps(value, indent=2))
    else:
        show(value)


# How the command reports an error: a line for people and, with --json, an object for programs.


class CommandError(ReidloopError):
    def __init__(self, code: str, detail: str, job_id: str | None = None) -> None:
        super().__init__(detail)
        self.code, self.job_id = code, job_id


def code_of(error: Exception) -> str:
    match error:
        case ApiError() | CommandError():
            return error.code
        case UnreachableError():
            return "unreachable"
        case TimeoutError():
            return "timeout"
        case OSError():
            return "file_error"
        case typer.Abort():
            return "aborted"
    return "invalid_usage"


def report(error: Exception, as_json: bool) -> None:
    detail = error.format_message() if isinstance(error, typer.TyperException) else str(error) or "Aborted."
    cause = error.__cause__ if isinstance(error, CommandError) else error
    status = cause.status if isinstance(cause, ApiError) else None
    say(f"Error: {detail}", "red", aside=True)
    if status == 401:
        say(KEY_HINT, aside=True)
    if as_json:
        job_id = error.job_id if isinstance(error, CommandError) else None
        fields = {"code": code_of(error), "detail": detail, "status": status, "job_id": job_id}
        people = {"people": cause.people} if isinstance(cause, ApiError) and cause.people else {}
        print(json.dumps(fields | people, indent=2))
