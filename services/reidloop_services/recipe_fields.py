"""A recipe as JSON, and `field=value` overrides."""

from typing import Any

from pydantic import TypeAdapter, ValidationError

from reidloop_engine.errors import RecipeError
from reidloop_engine.recipes.schema import Recipe, assign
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
    return parse_recipe(assign(dump_recipe(recipe), assignments))
