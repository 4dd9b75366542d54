"""Tables for people and JSON for programs. Results go to standard output, and progress to standard error."""

import json
from collections.abc import Callable, Iterable
from typing import Annotated, TypeVar

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

Value = TypeVar("Value")
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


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
