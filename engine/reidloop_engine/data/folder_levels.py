"""Working out which level of an upload's folders is the person, the camera, the track or the split."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from reidloop_engine.data.image_set import Track, clean_id
from reidloop_engine.data.listing import Listing, Rejected, Row
from reidloop_engine.data.published import Folders
from reidloop_engine.data.splits import MIN_EVALUATION_PEOPLE, MIN_TRAIN_PEOPLE, part_named
from reidloop_engine.errors import DataError

Kind = Literal["split", "camera", "person", "track", "day", "number", "word"]
NAMED: dict[Kind, str] = {
    "camera": r"c\d+|(cam(era)?|view|channel)[ _-]?(\d+|[a-z])|\d{1,3}(\.\d{1,3}){3}",
    "person": r"(pid|person|subject|identity)[ _-]?\d+",
    "track": r"(track(let)?|trk|tid)([ _-]?id)?[ _-]?\d+",
    "day": r"\d{4}([_.-])\d\d\1\d\d|day[ _-]?\d+|(mon|tues|wednes|thurs|fri|satur|sun)day",
    "number": r"-?\d+",
}
PLACES = (
    "aisle|atrium|backyard|basement|cafeteria|cam|camera|canteen|carpark|cctv|checkout|corridor|courtyard|dock"
    "|door|doorway|driveway|elevator|entrance|entry|escalator|exit|floor|foyer|garage|gate|hall|hallway|kitchen"
    "|lift|lobby|office|parking|platform|porch|reception|room|stairs|stairwell|street|turnstile|warehouse|yard"
)
WHEREABOUTS = (
    "(north|south)?(east|west)?|front|back|rear|side|main|left|right|upper|lower|inner|outer|loading"
)
MOST_PLACES = 24  # more such names are ids, as in gate_0001

# Trackers built on YOLO write crops/CLASS/TRACK, with the class's name or its number in COCO.
CLASS_FOLDER = r"(?:^|/)crops/(?:[^/]+/)??(?P<kind>[^/]+)/(?P<track>\d+)$"
PERSON_CLASS = r"persons?|people|pedestrians?|0"
HOLDS_TRACKS = r"track(let)?s"
SCAFFOLDING = rf"crops|track(let)?s?|runs|images|{PERSON_CLASS}"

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


@dataclass(frozen=True)
class Level:
    names: frozenset[str]
    kind: Kind

    @property
    def is_numbered_places(self) -> bool:
        """As office_01, which may be a camera or one of the office's staff."""
        return _mostly_places(self.names) and not _mostly_places(self.names, numbered=False)


@dataclass(frozen=True)
class Tree:
    """The folders at the usual depth, so that a stray logo beside the people moves nothing."""

    levels: list[Level]
    folders: Folders

    @classmethod
    def of(cls, folders: Folders) -> "Tree":
        depth = usual_depth(folders)
        usual = {folder: paths for folder, paths in folders.items() if len(parts_of(folder)) == depth}
        columns = map(frozenset, zip(*map(parts_of, usual), strict=True))
        levels = [Level(names, kind_of(names)) for names in columns]
        for at, level in enumerate(levels):
            if len(level.names) > 1 and level.kind != "split":  # where the person usually is
                levels[at] = replace(level, kind="word") if level.is_numbered_places else level
                break
        return cls(levels, usual)

    @property
    def root(self) -> int:
        """The first level with more than one name. Those above it only wrap the site."""
        return next((at for at, level in enumerate(self.levels) if len(level.names) > 1), len(self.levels))

    @property
    def example(self) -> str:
        return next(iter(self.folders.values()))[0]


def parts_of(folder: str) -> list[str]:
    return folder.split("/") if folder else []


def usual_depth(folders: Folders) -> int:
    depths: Counter[int] = Counter()
    for folder, paths in folders.items():
        depths[len(parts_of(folder))] += len(paths)
    return depths.most_common(1)[0][0]


def kind_of(names: Collection[str]) -> Kind:
    if all(map(part_named, names)):
        return "split"
    for kind, expression in NAMED.items():
        if all(re.fullmatch(expression, name, re.IGNORECASE) for name in names):
            return kind
    return "camera" if _mostly_places(names) else "word"


def _mostly_places(names: Collection[str], *, numbered: bool = True) -> bool:
    return len(names) <= MOST_PLACES and 2 * sum(_is_place(name, numbered) for name in names) > len(names)


def _is_place(name: str, numbered: bool) -> bool:
    """The whole name, so front_door is one and Ann Hall is not."""
    words = re.findall(r"[^\W\d_]+|\d+", name.lower())
    others = [word for word in words if not re.fullmatch(PLACES, word)]
    counts = numbered or {"cam", "camera", "cctv"}.intersection(words)
    allowed = rf"{WHEREABOUTS}|\d+|[a-z]" if counts else WHEREABOUTS
    return len(others) < len(words) and all(re.fullmatch(allowed, word) for word in others)


# The `tracks` layout: CAMERA/.../TRACK/IMAGE, as trackers save their crops.


def saved_by_tracker(folders: Folders, *, gallery: bool) -> bool:
    """People keep their own tracks in folders too, so a track's name alone is not enough."""
    if _by_class(folders, sure=False):
        return True
    tree = Tree.of(folders)
    if not ends_in_tracks(tree):
        return False
    *above, last = tree.levels
    if any(level.kind == "person" for level in above):
        return False
    if tree.root == len(above):
        return any(level.kind == "camera" for level in above)
    first, *between = above[tree.root :]
    if first.kind in ("camera", "day"):
        return True
    if gallery or first.kind == "split" or any(level.kind == "camera" for level in between):
        return False
    return len(first.names) < min(MIN_TRAIN_PEOPLE + MIN_EVALUATION_PEOPLE, len(last.names))


def ends_in_tracks(tree: Tree) -> bool:
    """Whether the last folders are named like tracks."""
    if tree.root == len(tree.levels):
        return False
    *above, last = tree.levels
    under_tracks = any(re.fullmatch(HOLDS_TRACKS, min(level.names), re.IGNORECASE) for level in above)
    return last.kind == "track" or (last.kind == "number" and under_tracks)


def read_tracks(folders: Folders, *, detected: bool) -> Listing:
    listing = Listing("tracks")
    if of_people := _by_class(folders, sure=not detected):
        if others := [path for folder, paths in folders.items() if folder not in of_people for path in paths]:
            listing.warnings.append(
                f"{len(others)} images are in no person's track, and were passed over, such as {others[0]}."
            )
        folders = of_people
    tree = Tree.of(folders)
    at = _camera_level(tree)
    root = min(tree.root, len(tree.levels) - 1)
    for folder, paths in folders.items():
        *above, track_id = parts_of(folder) or [""]
        if not track_id or len(above) < max(root, 0 if at is None else at + 1):
            listing.rejected += [
                Rejected(path, "the path does not fit CAMERA/.../TRACK/IMAGE") for path in paths
            ]
            continue
        camera = "" if at is None else clean_id(above[at])
        between = [part for level, part in enumerate(above) if level >= root and level != at]
        recording = re.sub(f"(^|/)crops/({PERSON_CLASS})$", "", "/".join(between), flags=re.IGNORECASE)
        track = Track(camera, clean_id(track_id), recording)
        listing.rows += [Row(path, "", camera, None, track, frame_in_name(path)) for path in paths]
    listing.rows.sort(key=lambda row: row.path)
    if detected:
        listing.warnings.append(
            f"Folders such as {tree.example.rpartition('/')[0]} were read as a tracker's tracks, with no "
            "person ids. If they are people, give a pattern such as {camera}/{person}/*."
        )
    return listing


def frame_in_name(path: str) -> int | None:
    number = re.search(r"(?:/|frame[_-]?)(\d{1,15})\.\w+$", path, re.IGNORECASE)
    return int(number[1]) if number else None


def _by_class(folders: Folders, *, sure: bool) -> Folders:
    """The tracks of people, where most images lie in a tracker's folders for classes."""
    matches = {folder: match for folder in folders if (match := re.search(CLASS_FOLDER, folder))}
    if 2 * sum(len(folders[folder]) for folder in matches) <= sum(map(len, folders.values())):
        return {}
    kinds = {match["kind"] for match in matches.values()}
    runs = {folder[: match.start()] for folder, match in matches.items()}
    if not sure and len(runs) == 1 and len(kinds) > 1 and kind_of(kinds) == "number":
        return {}  # as likely PERSON/CAMERA, counted from 0
    classes = PERSON_CLASS if sure else "person|pedestrian|0"  # crops/people/7 is a person's own folder
    wanted = {kind for kind in kinds if re.fullmatch(classes, kind, re.IGNORECASE)}
    return {folder: folders[folder] for folder, match in matches.items() if match["kind"] in wanted}


def _is_scaffolding(name: str) -> bool:
    return bool(re.fullmatch(SCAFFOLDING, name, re.IGNORECASE))


def _camera_level(tree: Tree) -> int | None:
    """One that varies and is named like cameras; else the first that varies; else the nearest wrapper."""
    above = dict(enumerate(tree.levels[:-1]))
    varying = [at for at, level in above.items() if len(level.names) > 1]
    named = [at for at, level in above.items() if level.kind == "camera"]
    not_days = [at for at in varying if above[at].kind != "day"]
    wrappers = [
        at for at in reversed(above) if at not in varying and not _is_scaffolding(min(above[at].names))
    ]
    return next(iter([at for at in named if at in varying] + not_days + named + wrappers), None)


# Telling which folder level is which. The answer is a path pattern; where two are plausible, a question.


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
