"""Overrides such as `train.steps=500`. The services and the benchmarks each check the values' types."""

import json
from collections.abc import Iterable
from typing import Any

from reidloop_engine.errors import RecipeError


def assign(fields: dict[str, Any], assignments: Iterable[str]) -> dict[str, Any]:
    """Changes a recipe's `fields`, and gives them back."""
    for assignment in assignments:
        path, equals, text = (part.strip() for part in assignment.partition("="))
        section, _, name = path.rpartition(".")
        target = fields.get(section) if section else fields
        if not equals or not isinstance(target, dict) or isinstance(target.get(name, {}), dict):
            raise RecipeError(f"{assignment!r} sets no field of a recipe. Write it like train.steps=500.")
        try:
            target[name] = text if isinstance(target[name], str) else json.loads(text)
        except (ValueError, RecursionError):
            raise RecipeError(f"{path} cannot be {text[:100]!r}. Write its value as JSON.") from None
    return fields
