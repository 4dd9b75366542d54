"""What a drawn person looks like and wears. Lengths are shares of their height, or of a limb."""

import colorsys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np
import numpy.typing as npt

Colour = npt.NDArray[np.float32]  # RGB, from 0 to 1
Random = np.random.Generator
Choice = TypeVar("Choice")
Pattern = Literal["plain", "hoops", "stripes", "checks", "blotches", "yoke"]
Carrying = Literal["backpack", "across", "shoulder", "hand"]


def pick(random: Random, weights: Mapping[Choice, float]) -> Choice:
    ends = np.cumsum(list(weights.values()))
    return list(weights)[int(ends.searchsorted(random.random() * ends[-1]))]


def hsv(hue: float, saturation: float, value: float) -> Colour:
    return np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value), np.float32)


# How often each family of dyes is worn. Most clothes in a street are dark, white or dull.
TOP_DYES = {"black": 22, "white": 19, "grey": 11, "navy": 8, "denim": 4, "earth": 8, "pastel": 11, "bold": 19}
BOTTOM_DYES = {
    "black": 36,
    "white": 6,
    "grey": 12,
    "navy": 12,
    "denim": 19,
    "earth": 11,
    "pastel": 2,
    "bold": 5,
}
THING_DYES = {"black": 38, "white": 16, "grey": 11, "navy": 6, "earth": 11, "pastel": 4, "bold": 16}


def dye(random: Random, families: Mapping[str, float]) -> Colour:
    between, hue = random.uniform, random.random()
    match pick(random, families):
        case "black":
            return hsv(hue, between(0, 0.2), between(0.07, 0.19))
        case "white":
            return hsv(hue, between(0, 0.07), between(0.8, 0.96))
        case "grey":
            return hsv(hue, between(0, 0.12), between(0.24, 0.72))
        case "navy":
            return hsv(random.normal(0.63, 0.025), between(0.3, 0.65), between(0.15, 0.38))
        case "denim":
            return hsv(random.normal(0.59, 0.015), between(0.2, 0.55), between(0.3, 0.75))
        case "earth":
            return hsv(between(0.04, 0.2), between(0.18, 0.55), between(0.22, 0.8))
        case "pastel":
            return hsv(random.choice([hue, hue, 0.96, 0.57]), between(0.12, 0.4), between(0.68, 0.95))
    hue = random.choice([hue, hue, 0, 0.98, 0.14, 0.6]) + random.normal(0, 0.015)
    return hsv(hue, between(0.45, 0.9), between(0.33, 0.92))


@dataclass(frozen=True)
class Fabric:
    colour: Colour
    second: Colour
    pattern: Pattern
    period: float
    share: float  # of the pattern that has the second colour
    seed: int


@dataclass(frozen=True)
class Print:
    """A picture or lettering on a top or a bag."""

    cells: npt.NDArray[np.float32]  # [rows, columns, RGBA]
    width: float
    height: float
    sideways: float


@dataclass(frozen=True)
class Body:
    skin: Colour
    girth: float
    curves: float  # from 0, with broad shoulders, to 1, with a waist and hips
    cycles: bool


@dataclass(frozen=True)
class Head:
    hair: Colour
    hair_length: float
    ponytail: bool
    hat: Colour | None
    brim: bool


@dataclass(frozen=True)
class Top:
    fabric: Fabric
    sleeves: Fabric
    sleeve_length: float
    hem: float  # its height above the ground
    slack: float
    front: Print | None
    back: Print | None
    inner: Fabric | None  # seen where a jacket is open
    opening: float
    trim: Colour | None
    hood: bool


@dataclass(frozen=True)
class Bottom:
    fabric: Fabric
    length: float
    slack: float
    skirt: bool
    seam: Colour | None


@dataclass(frozen=True)
class Shoes:
    colour: Colour
    sole: Colour
    shaft: float  # of a boot or a sock


@dataclass(frozen=True)
class Bag:
    carrying: Carrying
    fabric: Fabric
    straps: Colour
    badge: Print | None
    size: float
    side: int


@dataclass(frozen=True)
class Outfit:
    body: Body
    head: Head
    top: Top
    bottom: Bottom
    shoes: Shoes
    bag: Bag | None


def random_outfit(random: Random) -> Outfit:
    tone = random.choice([random.uniform(0.72, 0.92), random.uniform(0.35, 0.92)])
    skin = hsv(random.normal(0.055, 0.01), random.uniform(0.25, 0.4) + 0.35 * (0.9 - tone), tone)
    curves = random.choice([random.uniform(0, 0.3), random.uniform(0.6, 1)])
    body = Body(skin, random.lognormal(0.03 - 0.08 * curves, 0.1), curves, random.random() < 0.08)
    top = _top(random, body)
    bottom = _bottom(random, body)
    if bottom.skirt and random.random() < 0.45:
        bottom = replace(bottom, fabric=top.fabric)  # That makes it a dress.
    return Outfit(body, _head(random, body), top, bottom, _shoes(random), _bag(random))


def look_alike(outfit: Outfit, random: Random) -> Outfit:
    """Return another person, who differs in one garment, or who shares only the main colours."""
    body = outfit.body
    match pick(random, {"top": 3, "bottom": 3, "bag": 1, "details": 5}):
        case "top":
            return replace(outfit, top=_top(random, body))
        case "bottom":
            return replace(outfit, bottom=_bottom(random, body), shoes=_shoes(random))
        case "bag":
            bag = _bag(random, none=0 if outfit.bag is None else 1)
            return replace(outfit, bag=bag, head=_head(random, body), shoes=_shoes(random))
    other = random_outfit(random)
    fabric = replace(other.top.fabric, colour=outfit.top.fabric.colour)
    bottom = replace(other.bottom, fabric=replace(other.bottom.fabric, colour=outfit.bottom.fabric.colour))
    return replace(other, top=replace(other.top, fabric=fabric, sleeves=fabric), bottom=bottom)


def _fabric(random: Random, dyes: Mapping[str, float], plain: float) -> Fabric:
    patterns: dict[Pattern, float] = {"hoops": 3, "stripes": 0.7, "checks": 2, "blotches": 3, "yoke": 1.5}
    pattern = "plain" if random.random() < plain else pick(random, patterns)
    colour = dye(random, dyes)
    second = colour + (dye(random, TOP_DYES) - colour) * np.float32(random.uniform(0.5, 1))
    period = float(np.exp(random.uniform(np.log(0.018), np.log(0.085))))
    return Fabric(colour, second, pattern, period, random.uniform(0.2, 0.5), int(random.integers(2**31)))


def _print(random: Random, chance: float) -> Print | None:
    if random.random() >= chance:
        return None
    inks = np.stack([dye(random, {"black": 3, "white": 4, "bold": 4, "pastel": 1}) for _ in range(3)])
    kind = pick(random, {"lettering": 4, "picture": 4, "badge": 2})
    shape = (int(random.choice([1, 3, 5])), 12) if kind == "lettering" else tuple(random.integers(3, 8, 2))
    cover = random.random(shape) < random.uniform(0.55, 0.95)
    if kind == "lettering":
        cover[1::2] = False
    colours = inks[random.integers(random.integers(1, 4) if kind == "picture" else 1, size=shape)]
    cells = np.dstack([colours, cover]).astype(np.float32)
    if kind == "badge":
        return Print(cells, 0.028, 0.024, random.choice([0.045, 0]))
    height = 0.016 * shape[0] if kind == "lettering" else random.uniform(0.06, 0.15)
    return Print(cells, random.uniform(0.075, 0.14), height, 0)


def _head(random: Random, body: Body) -> Head:
    dark = hsv(0.06, random.uniform(0, 0.35), random.uniform(0.06, 0.16))
    fair = hsv(random.uniform(0.04, 0.11), random.uniform(0.05, 0.6), random.uniform(0.2, 0.75))
    long = random.random() < 0.85 * body.curves**2
    return Head(
        dark if random.random() < 0.75 else fair,
        random.uniform(0.03, 0.17) if long else 0,
        random.random() < 0.35,
        dye(random, THING_DYES) if random.random() < 0.08 else None,
        random.random() < 0.4,
    )


def _top(random: Random, body: Body) -> Top:
    fabric, jacket = _fabric(random, TOP_DYES, 0.7), random.random() < 0.3
    sleeve = 1.0 if jacket else pick(random, {0.0: 0.2 + 1.5 * body.curves, 0.3: 7, 0.65: 1, 1.0: 2})
    coat = jacket and random.random() < 0.2
    return Top(
        fabric,
        _fabric(random, TOP_DYES, 1) if random.random() < 0.08 else fabric,
        sleeve * random.uniform(0.8, 1.15),
        random.uniform(0.3, 0.44) if coat else random.normal(0.5 + 0.025 * body.curves, 0.03),
        random.uniform(0, 0.01) + 0.009 * jacket,
        _print(random, 0.1 if jacket else 0.42),
        _print(random, 0.1),
        _fabric(random, TOP_DYES, 0.8) if jacket and random.random() < 0.6 else None,
        random.uniform(0.012, 0.05),
        dye(random, TOP_DYES) if random.random() < 0.18 else None,
        jacket and random.random() < 0.35,
    )


def _bottom(random: Random, body: Body) -> Bottom:
    skirt = random.random() < 0.42 * body.curves**2
    lengths = {0.22: 2.5 * body.curves, 0.45: 2.5, 0.72: 1, 1.0: 0.2 if skirt else 7}
    length = pick(random, lengths)
    return Bottom(
        _fabric(random, TOP_DYES, 0.65) if skirt else _fabric(random, BOTTOM_DYES, 0.93),
        length if length == 1 else length + random.normal(0, 0.05),
        random.uniform(0, 0.014) * (1.2 - body.curves),
        skirt,
        dye(random, TOP_DYES) if random.random() < 0.06 else None,
    )


def _shoes(random: Random) -> Shoes:
    colour = dye(random, THING_DYES)
    sole = hsv(0, 0, 0.85) if random.random() < 0.35 else colour
    return Shoes(colour, sole, pick(random, {0.0: 7, 0.04: 2, 0.13: 0.5}))


def _bag(random: Random, none: float = 0.4) -> Bag | None:
    if random.random() < none:
        return None
    ways: dict[Carrying, float] = {"backpack": 5, "across": 2, "shoulder": 1.7, "hand": 1.5}
    fabric = _fabric(random, THING_DYES, 0.75)
    straps = fabric.colour if random.random() < 0.6 else dye(random, {"black": 4, "grey": 1, "earth": 1})
    side = int(random.choice([-1, 1]))
    return Bag(pick(random, ways), fabric, straps, _print(random, 0.3), random.uniform(0.75, 1.2), side)
