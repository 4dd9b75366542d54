"""The recipes page, from the recipes' fields, the comments beside those, and the named recipes."""

import dataclasses
import inspect
import re
import typing
from collections import defaultdict

from reidloop_engine.recipes.named import DEFAULT, RECIPES
from tests.docs.generated.markdown import code, page, table

INTRODUCTION = """
These are the fields of a recipe, with their values in `default` and in each named recipe that differs.
[Train on a site](../how-to/train.md#choose-a-recipe) says which to choose and how to change a field. The
equations are those of the Pr²R paper, which [the method page](../explanation/method.md) maps to the code.
"""
HEADER = ("Field", "`default`", "Other recipes", "Notes")


def recipes_page():
    sections = [_section("General", "", RECIPES)]
    for field in dataclasses.fields(RECIPES[0]):
        parts = [getattr(recipe, field.name) for recipe in RECIPES]
        if dataclasses.is_dataclass(parts[0]):
            sections.append(_section(field.name.capitalize(), f"{field.name}.", parts))
    return page("Recipes", INTRODUCTION, *sections)


def _section(title, prefix, parts):
    kind = type(parts[0])
    rows = [
        (f"`{prefix}{name}`", *_values([getattr(part, name) for part in parts]), _notes(kind, name, hint))
        for name, hint in typing.get_type_hints(kind).items()
        if name != "name" and not dataclasses.is_dataclass(hint)
    ]
    return f"## {title}\n\n{table(HEADER, rows)}"


def _values(values):
    """Gives `default`'s value, and then each other value with the recipes that have it."""
    recipes = defaultdict(list)
    for recipe, value in zip(RECIPES, values, strict=True):
        recipes[value].append(recipe.name)
    usual = values[RECIPES.index(DEFAULT)]
    others = (f"{_shown(value)} in {code(names)}" for value, names in recipes.items() if value != usual)
    return _shown(usual), "; ".join(others)


def _notes(kind, name, hint):
    """A field's comment is on its own line, or on the next where the formatter has wrapped its value."""
    found = re.search(rf"^    {name}: [^#\n]*(?:\(\n[^#\n]*)?# (.+)$", inspect.getsource(kind), re.M)
    notes = [re.sub(r"^[a-z](?![a-z]*[._])", lambda first: first[0].upper(), f"{found[1]}.")] if found else []
    if typing.get_origin(hint) is typing.Literal:
        notes.insert(0, f"One of {code(typing.get_args(hint))}.")
    return " ".join(notes)


def _shown(value):
    if value is None:
        return "`null`"
    if isinstance(value, tuple):
        return code(value)
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"
