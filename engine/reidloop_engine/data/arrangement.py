"""Telling which folder level is which. The answer is a path pattern; where two are plausible, a question."""

import re
from typing import NamedTuple

from reidloop_engine.data.given_splits import part_named
from reidloop_engine.data.levels import NAMED, Level, Tree
from reidloop_engine.errors import DataError

# Folders of published data sets whose ids start again in each, so that only their own layouts read them.
REUSING_IDS = r"mask_(train|test)_v2|(single|multi)_shot"
FEW_CAMERAS = 8
MEANINGS = {
    "{person}/{camera}/*": "{first} is a person and {second} a camera",
    "{camera}/{person}/*": "{first} is a camera, and {second} the same person on every camera",
    "{camera}/{track}/*": "{first} is a camera, and {second} a tracker's number",
    "{camera}/*": "{second} is a camera and nobody is named",
    "{person}/*": "{second} is a person",
}


class UnknownLayoutError(DataError):
    def __init__(self, cause: str, remedy: str | None = None) -> None:
        remedy = remedy or (
            "Give a pattern that says which folder is which, such as {camera}/{person}/* or "
            "{camera}/{track}/*, add a manifest.csv with the columns path, person_id and camera, "
            "or name the layout."
        )
        super().__init__(f"Unknown layout: {cause}. {remedy}")


class Arrangement(NamedTuple):
    pattern: str
    warning: str | None = None


def arrange(tree: Tree, *, named: bool, names_give_people: bool, gallery: bool) -> Arrangement:
    """`named` says that the user chose the layout `folders`, in which the person comes first."""
    below = dict(enumerate(tree.levels[tree.root :]))
    roles = {at: "split" for at, level in below.items() if level.kind == "split"}
    if not named:
        _refuse_unclear_splits(tree, len(roles))
    rest = [at for at in below if at not in roles]
    while rest and len(below[rest[0]].names) == 1:
        rest.pop(0)
    if len(rest) > 2 and any(below[at].kind == "camera" for at in rest):  # as `images` in ana/images/cam1
        rest = [at for at in rest if len(below[at].names) > 1 or below[at].kind == "camera"]
    levels, warning = [below[at] for at in rest], None
    if named and len(levels) in (1, 2):
        found = ["person", "camera"]
    elif not levels and roles and names_give_people:
        found = []
    elif len(levels) == 1:
        found = [_only_level(tree, levels[0], names_give_people, gallery)]
    elif len(levels) == 2:
        found, warning = _two_levels(tree, *levels, tested=bool(roles) or names_give_people)
    else:
        found = _three_levels(tree, levels)
    roles |= dict(zip(rest, found, strict=False))
    return Arrangement("".join(f"{{{roles[at]}}}/" if at in roles else "*/" for at in below) + "*", warning)


def _refuse_unclear_splits(tree: Tree, split_levels: int) -> None:
    for level in tree.levels[tree.root : tree.root + 1]:
        splits = sorted(
            name for name in level.names if part_named(name) and name.lower() not in ("dev", "eval")
        )
        reusing = sorted(name for name in level.names if re.fullmatch(REUSING_IDS, name, re.IGNORECASE))
        if odd := reusing or (splits if level.kind != "split" or split_levels > 1 else []):
            raise UnknownLayoutError(f"folders such as {odd[0]!r} seem to name splits, not people")
    if "multi_shot/cam_" in tree.example:
        raise UnknownLayoutError("PRID's multi_shot uses one number for two people")


def _only_level(tree: Tree, level: Level, names_give_people: bool, gallery: bool) -> str:
    if level.kind == "day" or ("person" in level.names and "crops/" in tree.example):  # a detector's classes
        raise _no_person(tree)
    if level.kind != "camera":
        return "person"
    if names_give_people or (gallery and not tree.root):
        return "camera"
    if gallery:
        raise _question(tree, "{person}/{camera}/*", "{camera}/*", "{person}/*")
    raise UnknownLayoutError(f"folders such as {min(level.names)!r} seem to name cameras, not people")


def _two_levels(tree: Tree, first: Level, second: Level, *, tested: bool) -> tuple[list[str], str | None]:
    """`tested` says that the upload has splits, or people in its file names, as a tracker's has not."""
    question = _question(tree, "{camera}/{person}/*", "{camera}/{track}/*", "{person}/{camera}/*")
    if first.kind == "day":
        raise _no_person(tree)
    if first.kind == "camera":
        if second.kind == "camera" and not re.fullmatch(NAMED["camera"], min(first.names), re.IGNORECASE):
            return ["person", "camera"], None  # as in office_7/cam1
        of_people = second.kind == "word" or (second.kind == "number" and tested)
        if second.kind == "person" or (of_people and len(second.names) >= len(first.names)):
            return ["camera", "person"], None
        raise question
    if second.kind == "person" and first.kind != "person":
        return ["camera", "person"], None
    padded = first.kind == "number" and min(map(len, first.names)) > max(2, *map(len, second.names))
    person_first = first.kind == "person" or second.kind in ("camera", "day") or padded
    if person_first or len(second.names) <= len(first.names):
        return ["person", "camera"], None
    if len(second.names) > FEW_CAMERAS:
        raise question
    return ["person", "camera"], (
        f"There seem to be more cameras than people, as {tree.example} was read as PERSON/CAMERA. If the "
        "camera comes first, give the pattern {camera}/{person}/* or {camera}/{track}/*."
    )


def _three_levels(tree: Tree, levels: list[Level]) -> list[str]:
    found = ["person" if level.kind == "number" else level.kind for level in levels]
    if sorted(found) != ["camera", "person", "track"]:
        raise _no_person(tree)
    return list(found)


def _no_person(tree: Tree) -> UnknownLayoutError:
    return UnknownLayoutError(f"no person can be read from a path such as {tree.example!r}")


def _question(tree: Tree, *patterns: str) -> UnknownLayoutError:
    *_, first, second, _ = map(repr, tree.example.split("/"))
    choices = (f"{one} if {MEANINGS[one].format(first=first, second=second)}" for one in patterns)
    return UnknownLayoutError(
        f"a path such as {tree.example!r} can be read in several ways, and does not say which level is which",
        f"Give a pattern: {'; '.join(choices)}.",
    )
