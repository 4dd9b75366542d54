"""An upload's folder levels, and what the names at a level suggest that it is."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from reidloop_engine.data.given_splits import part_named
from reidloop_engine.data.published import Folders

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
