"""A stored recipe as a shipped one with overrides, which is how a user would have asked for it."""

import json
from dataclasses import asdict
from typing import NamedTuple

from reidloop_engine.recipes.named import RECIPES
from reidloop_engine.recipes.schema import Recipe
from reidloop_services.db.base import Json


class Departures(NamedTuple):
    base: str
    overrides: list[str]


def recipe_fields(recipe: Json, prefix: str = "") -> Json:
    """By their dotted names, as overrides spell them."""
    fields: Json = {}
    for name, value in recipe.items():
        fields |= (
            recipe_fields(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
        )
    return fields


def departures(recipe: Json) -> Departures:
    """Earlier releases did not store the base of a user's file, so the nearest shipped recipe stands in."""
    namesakes = [shipped for shipped in RECIPES if shipped.name == (recipe.get("base") or recipe.get("name"))]
    return min(
        (_from(shipped, recipe) for shipped in namesakes or RECIPES), key=lambda one: len(one.overrides)
    )


def _from(shipped: Recipe, recipe: Json) -> Departures:
    usual = recipe_fields(json.loads(json.dumps(asdict(shipped))))
    differing = {name: value for name, value in recipe_fields(recipe).items() if value != usual.get(name)}
    return Departures(
        shipped.name,
        [
            f"{name}={value if isinstance(value, str) else json.dumps(value)}"
            for name, value in differing.items()
            if name not in ("name", "base")
        ],
    )
