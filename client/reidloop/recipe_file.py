"""A user's own recipe, which travels as a named one plus overrides."""

import json
import tomllib
from collections.abc import Callable, Mapping
from os import PathLike, fspath
from pathlib import Path

from reidloop.errors import ReidloopError

PARSERS: Mapping[str, Callable[[str], object]] = {".toml": tomllib.loads, ".json": json.loads}


def as_assignments(fields: Mapping[str, object]) -> list[str]:
    return [
        f"{name}={value if isinstance(value, str) else json.dumps(value, default=str)}"
        for name, value in fields.items()
    ]


def read_recipe(recipe: str | PathLike[str]) -> tuple[str, list[str]]:
    """A name stands for itself. A file builds on its `base`, or on `default`, and is named after itself."""
    path = Path(recipe)
    if path.suffix.lower() not in PARSERS:
        return fspath(recipe), []
    try:
        sections = PARSERS[path.suffix.lower()](path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise ReidloopError(f"The recipe file {path} cannot be read: {error}") from None
    if not isinstance(sections, dict):
        raise ReidloopError(f"The recipe file {path} must hold an object, with a section such as `train`.")
    base = str(sections.pop("base", None) or "default")
    fields: dict[str, object] = {"name": path.stem}
    for name, section in sections.items():
        if isinstance(section, dict):
            fields |= {f"{name}.{field}": value for field, value in section.items()}
        else:
            fields[name] = section
    return base, as_assignments(fields)
