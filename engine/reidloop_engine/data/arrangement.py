"""Telling which folder level is which. The answer is a path pattern; where two are plausible, a question."""

import re
from typing import NamedTuple

from reidloop_engine.data.given_splits import part_named
from reidloop_engine.data.levels import NAMED, Level, Tree
from reidloop_engine.data.track_folders import ends_in_tracks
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


class UnclearOrderError(UnknownLayoutError):
    """No name speaks against PERSON/CAMERA, but the numbers of folders do."""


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
        if gallery and found == ["person"] and not roles:
            warning = _doubt_of_one_level(tree, levels[0])
    elif len(levels) == 2:
        found, warning = _two_levels(tree, *levels, tested=bool(roles) or names_give_people)
    else:
        found = _three_levels(tree, levels)
    if not (named or roles or names_give_people or "track" in found) and ends_in_tracks(tree):
        warning = (
            f"{tree.example} was read as {'/'.join(found).upper()}. If the last folders are a tracker's "
            "tracks and nobody is named, "
            + ("" if gallery else "set layout=tracks or ")
            + f"give the pattern {'{camera}/' * (len(found) - 1)}{{track}}/*."
        )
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


def _doubt_of_one_level(tree: Tree, level: Level) -> str | None:
    """A gallery may hold one person, whose name then looks like a folder that wraps the others."""
    few = len(level.names) <= FEW_CAMERAS and level.kind != "person" and not _is_padded(level)
    if tree.root and few:
        return _doubt(tree, "PERSON", "{person}/{camera}/*")
    return _doubt(tree, "PERSON", "{camera}/*") if level.is_numbered_places else None


def _two_levels(tree: Tree, first: Level, second: Level, *, tested: bool) -> tuple[list[str], str | None]:
    """`tested` says that the upload has splits, or people in its file names, as a tracker's has not."""
    readings = "{camera}/{person}/*", "{camera}/{track}/*", "{person}/{camera}/*"
    doubt = _doubt(tree, "PERSON/CAMERA", *readings[:2])
    if first.kind == "day":
        raise _no_person(tree)
    surely_cameras = all(re.fullmatch(NAMED["camera"], name, re.IGNORECASE) for name in first.names)
    if first.kind == "camera" and second.kind == "camera" and not surely_cameras:
        return ["person", "camera"], doubt  # as in Hall/cam1
    of_people = second.kind == "word" or (second.kind == "number" and tested)
    if (second.kind == "person" and first.kind != "person") or (
        first.kind == "camera" and of_people and len(second.names) >= len(first.names)
    ):
        return ["camera", "person"], None if surely_cameras else _doubt(tree, "CAMERA/PERSON", readings[2])
    if first.kind == "camera":
        raise _question(tree, *readings)
    if first.kind == "person" or second.kind in ("camera", "day", "track") or _is_padded(first, second):
        return ["person", "camera"], None
    people, cameras = len(first.names), len(second.names)
    if cameras > max(people, FEW_CAMERAS) and not _may_be_many_cameras(tree, people, cameras):
        raise _question(tree, *readings, kind=UnclearOrderError)
    if cameras > people:
        return ["person", "camera"], f"There seem to be more cameras than people. {doubt}"
    alike = cameras == people or (people <= FEW_CAMERAS and cameras >= FEW_CAMERAS // 2)
    return ["person", "camera"], doubt if alike or first.is_numbered_places or _is_padded(
        second, first
    ) else None


def _may_be_many_cameras(tree: Tree, people: int, cameras: int) -> bool:
    """The first folders are many, and those below are not far more, or each person's own, like sessions."""
    return people > FEW_CAMERAS and (cameras <= 2 * people or cameras == len(tree.folders))


def _is_padded(level: Level, *beside: Level) -> bool:
    """Long numbers, as ids are and cameras are not."""
    lengths = [len(name) for other in beside for name in other.names]
    return level.kind == "number" and min(map(len, level.names)) > max([2, *lengths])


def _three_levels(tree: Tree, levels: list[Level]) -> list[str]:
    found = ["person" if level.kind == "number" else level.kind for level in levels]
    if sorted(found) != ["camera", "person", "track"]:
        raise _no_person(tree)
    return list(found)


def _no_person(tree: Tree) -> UnknownLayoutError:
    return UnknownLayoutError(f"no person can be read from a path such as {tree.example!r}")


def _question(
    tree: Tree, *patterns: str, kind: type[UnknownLayoutError] = UnknownLayoutError
) -> UnknownLayoutError:
    return kind(
        f"a path such as {tree.example!r} can be read in several ways, and does not say which level is which",
        _choices(tree, patterns),
    )


def _doubt(tree: Tree, read_as: str, *patterns: str) -> str:
    return f"{tree.example} was read as {read_as}, which may be wrong. {_choices(tree, patterns)}"


def _choices(tree: Tree, patterns: tuple[str, ...]) -> str:
    *_, first, second, _ = map(repr, ["", *tree.example.split("/")])
    choices = (f"{one} if {MEANINGS[one].format(first=first, second=second)}" for one in patterns)
    return f"Give a pattern: {'; '.join(choices)}."
