"""What the engine offers to programs: the names in the manual, and the types that those take and return."""

import dataclasses
import inspect
import pkgutil
import typing
from functools import cached_property

from reidloop_engine.recipes.named import RECIPES
from tests.releases.signatures import signature_slots, typed

DOCUMENTED = {
    "data.ingest": ["ingest"],
    "data.masking": ["mask_face"],
    "evaluation.evaluate": ["evaluate"],
    "memory.condense": ["Condenser", "sample_loss"],
    "memory.dynamic": ["rate_difficulty"],
    "memory.matching": ["gradient_distance", "respond"],
    "memory.start": ["kcenter_start", "kmeans_start", "make_starts"],
    "networks.embedder": ["Embedder"],
    "recipes.named": ["DEFAULT", "PAPER", "PAPER_LITE", "QUICK", "named_recipe"],
    "runtime": ["Runtime"],
    "style.losses": ["perceptual_loss", "reconstruction_loss"],
    "training.covariance": ["RunningCovariance"],
    "training.dex": ["Dex", "diagonal_margin_variances", "margin_variances", "sample_classes"],
    "training.losses": ["classification_loss", "hardest_distances", "triplet_loss"],
    "training.objective": ["overall_loss"],
    "training.regularisers": ["Regularisers"],
    "training.task": ["multi_source_task"],
    "training.trainer": ["Trainer"],
    "update": ["learn_site", "train"],
}


def engine_slots():
    for recipe in RECIPES:
        yield f"recipe {recipe.name}", {}
    offered = [f"reidloop_engine.{module}:{name}" for module, names in DOCUMENTED.items() for name in names]
    for name in offered:  # it grows by the types that each one leads to
        found = pkgutil.resolve_name(name)
        if inspect.isclass(found):
            yield from _class_slots(name, found)
        elif callable(found):
            yield from signature_slots(name, found)
        else:
            yield name, {"output": True} | typed(type(found))
        offered += sorted(set(_types_used(found)) - set(offered))


def _members(owner):
    """Those that the engine wrote, so not what torch's modules inherit."""
    ours = [base for base in reversed(owner.__mro__) if base.__module__.startswith("reidloop_engine")]
    members = {name: member for base in ours for name, member in vars(base).items()}
    return {name: one for name, one in members.items() if not name.startswith("_") or name == "__call__"}


def _functions(owner):
    for name, member in _members(owner).items():
        if inspect.isfunction(member) or isinstance(member, (classmethod, staticmethod)):
            yield name, getattr(owner, name)


def _properties(owner):
    for name, member in _members(owner).items():
        if isinstance(member, (property, cached_property)):
            yield name, typing.get_type_hints(getattr(member, "fget", None) or member.func).get("return")


def _fields(owner):
    is_record = dataclasses.is_dataclass(owner) or issubclass(owner, tuple)
    return typing.get_type_hints(owner) if is_record else {}


def _class_slots(name, owner):
    yield name, {}
    if issubclass(owner, tuple):  # a program may unpack it
        yield f"{name} > unpacks to {len(owner._fields)}", {}
    if not getattr(owner, "_is_protocol", False):
        yield from signature_slots(f"{name} > ()", owner, _fields(owner) or _hints(owner.__init__))
    for member in (*_fields(owner), *dict(_properties(owner))):
        yield f"{name} > {member}", {"output": True}
    for member, function in _functions(owner):
        yield from signature_slots(f"{name} > {member}", function)


def _hints(function):
    return {name: hint for name, hint in typing.get_type_hints(function).items() if name != "return"}


def _types_used(found):
    def classes_in(hint):
        if inspect.isclass(hint) and hint.__module__.startswith("reidloop_engine"):
            yield f"{hint.__module__}:{hint.__qualname__}"
        for inner in hint if isinstance(hint, list) else typing.get_args(hint):
            yield from classes_in(inner)

    if inspect.isclass(found):
        functions = [found.__init__, *dict(_functions(found)).values()]
        hints = [*_fields(found).values(), *dict(_properties(found)).values()]
    else:
        functions, hints = ([found], []) if callable(found) else ([], [type(found)])
    for hint in [
        *hints,
        *(one for function in functions for one in typing.get_type_hints(function).values()),
    ]:
        yield from classes_in(hint)
