"""A recipe as JSON, and `field=value` overrides. The benchmarks use it without the servers' packages."""

import json
from typing import Any

from pydantic import TypeAdapter, ValidationError

from reidloop_engine.errors import RecipeError
from reidloop_engine.recipes.schema import Recipe
from reidloop_services.errors import describe_faults

RECIPE = TypeAdapter(Recipe)


def dump_recipe(recipe: Recipe) -> dict[str, Any]:
    fields: dict[str, Any] = RECIPE.dump_python(recipe, mode="json")
    return fields


def parse_recipe(fields: dict[str, Any]) -> Recipe:
    try:
        return RECIPE.validate_python(fields)
    except ValidationError as error:
        faults = describe_faults(error.errors())
        raise RecipeError(f"The recipe is wrong. {faults}.") from None


def override(recipe: Recipe, assignments: list[str]) -> Recipe:
    fields = dump_recipe(recipe)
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
    return parse_recipe(fields)
