"""Converting a recipe to and from JSON and `field=value` overrides."""

import json
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from reidloop_engine.errors import RecipeError
from reidloop_engine.recipes.named import PAPER, RECIPES
from reidloop_engine.recipes.schema import NetworkRecipe, Recipe, StyleRecipe, TrainRecipe, assign
from reidloop_services.core.db.base import Json
from reidloop_services.core.errors import describe_faults

RECIPE = TypeAdapter(Recipe)

# Stored recipes may have these fields. They were off at these values, and training now ignores them.
REMOVED_FIELDS = {"replay.compatibility": 0.0, "train.dropped_patches": 0.0, "train.whole_image_share": 0.0}

# No request can name it, but a stored lineage goes on with it, since the other recipes' rates hardly move
# these weights, and `paper` needs other files.
RETIRED = replace(
    PAPER,
    name="paper-lite",
    network=NetworkRecipe("timm/resnet50.a1_in1k", 256, 128),
    train=TrainRecipe(optimizer="adamw", learning_rate=1e-2, head_learning_rate=1e-3),
    style=StyleRecipe(perceptual_network="timm/resnet18.a1_in1k", pretrained=False),
)
BASES = {recipe.name: recipe for recipe in (*RECIPES, RETIRED)}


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


# A stored recipe as a shipped one with overrides, which is how a user would have asked for it.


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
    base = recipe.get("base") or recipe.get("name", "")
    if (base, recipe.get("name")) == (PAPER.name, RETIRED.name):  # as `requestable` spells it
        base = RETIRED.name
    candidates = [BASES[base]] if base in BASES else BASES.values()
    return min((_from(shipped, recipe) for shipped in candidates), key=lambda one: len(one.overrides))


def requestable(recipe: Json) -> Departures:
    """Its departures from a recipe that a request can name."""
    found = departures(recipe)
    return _from(PAPER, recipe) if found.base == RETIRED.name else found


def _from(shipped: Recipe, recipe: Json) -> Departures:
    usual = recipe_fields(json.loads(json.dumps(asdict(shipped))))
    differing = {name: value for name, value in recipe_fields(recipe).items() if value != usual.get(name)}
    return Departures(
        shipped.name,
        [
            f"{name}={value if isinstance(value, str) else json.dumps(value)}"
            for name, value in differing.items()
            if name not in ("name", "base", *REMOVED_FIELDS)
        ],
    )
