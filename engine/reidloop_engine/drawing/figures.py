"""A drawn person in three dimensions: coloured points on tubes, which hang from a skeleton.

The person is 1 tall. X points to their side, Y up, and Z forward.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from PIL import Image

from reidloop_engine.drawing.outfits import Bag, Colour, Fabric, Outfit, Print, Random, hsv

Floats = npt.NDArray[np.float32]
Mask = npt.NDArray[np.bool_]
POINTS_PER_HEIGHT = 165  # Fewer would leave holes when a figure is drawn.
NOISE_SIDE = 256
HIP, THIGH, SHIN, SHOULDER, UPPER_ARM, FOREARM, NECK = 0.52, 0.24, 0.245, 0.8, 0.175, 0.15, 0.85


class Region(IntEnum):
    BACKGROUND = 0
    HEAD = 1
    TRUNK = 2
    LEGS = 3


class Ring(NamedTuple):
    """A tube's cross-section."""

    y: float
    across: float
    deep: float
    forward: float = 0.0


class Tube:
    """A grid of points, in rows from the top down, that is painted in place."""

    def __init__(
        self, bone: str, region: Region, rings: Sequence[Sequence[float]], boxy: bool = False
    ) -> None:
        self.bone, self.region = bone, region
        profile = np.array([Ring(*ring) for ring in rings], np.float32)
        along = np.r_[0, np.linalg.norm(np.diff(profile, axis=0), axis=1).cumsum()]
        steps = np.linspace(0, along[-1], int(along[-1] * POINTS_PER_HEIGHT) + 2)
        y, across, deep, forward = (np.interp(steps, along, one).astype(np.float32) for one in profile.T)
        radius = float(max(across.max(), deep.max())) * (1.25 if boxy else 0.97)
        columns = max(4, int(2 * np.pi * radius * POINTS_PER_HEIGHT))
        self.angle = np.linspace(-np.pi, np.pi, columns, endpoint=False, dtype=np.float32)[None]
        sine, cosine = np.sin(self.angle), np.cos(self.angle)
        reach = (sine**4 + cosine**4) ** -0.25 if boxy else 1
        self.x = across[:, None] * (sine * reach)
        self.z = deep[:, None] * (cosine * reach) + forward[:, None]
        self.y, self.around = y[:, None], self.angle * (across.max() + deep.max()) / 2
        widening, falling = np.gradient((across + deep) / 2)[:, None], -np.gradient(y)[:, None]
        self.normals = np.stack(np.broadcast_arrays(falling * sine, widening, falling * cosine), -1)
        self.colours = np.zeros((*self.x.shape, 3), np.float32)
        self.creases = np.zeros(self.x.shape, np.float32)
        self.present = np.ones(self.x.shape, bool)

    def paint(self, colour: Colour, where: Mask | bool = True, creases: float = 0.3) -> "Tube":
        chosen = np.broadcast_to(where, self.x.shape)
        np.copyto(self.colours, colour, where=chosen[..., None])
        self.creases[chosen] = creases
        return self

    def dress(self, fabric: Fabric, where: Mask | bool = True) -> "Tube":
        self.paint(fabric.colour, where, 1)
        if fabric.pattern == "plain":
            return self
        rows, columns = self.y / fabric.period, self.around / fabric.period
        hoops, stripes = rows % 1 < fabric.share, columns % 1 < fabric.share
        match fabric.pattern:
            case "hoops" | "stripes":
                return self.paint(fabric.second, where & (hoops if fabric.pattern == "hoops" else stripes), 1)
            case "checks":
                self.paint((fabric.colour + fabric.second) / 2, where & (hoops | stripes), 1)
                return self.paint(fabric.second, where & hoops & stripes, 1)
            case "yoke":
                return self.paint(fabric.second, where & (self.y > 0.1 + 0.35 * fabric.share), 1)
        blotches = noise_at(rows * 7 + fabric.seed % 251, columns * 7 + fabric.seed % 241)
        self.paint(fabric.second[::-1], where & (blotches < -1.3), 1)
        return self.paint(fabric.second, where & (blotches > 1.2 - 2 * fabric.share), 1)

    def stamp(self, picture: Print | None, top: float, where: Mask) -> None:
        if picture is not None:
            rows, columns = picture.cells.shape[:2]
            down, right = (top - self.y) / picture.height, (self.x - picture.sideways) / picture.width + 0.5
            inside = where & (down >= 0) & (down < 1) & (right >= 0) & (right < 1)
            cells = picture.cells[(down * rows).astype(int) % rows, (right * columns).astype(int) % columns]
            np.copyto(self.colours, cells[..., :3], where=(inside & (cells[..., 3] > 0))[..., None])

    def moved(self, sideways: float) -> "Tube":
        self.x = self.x + np.float32(sideways)
        return self


@cache
def _noise() -> Floats:
    coarse = np.random.default_rng(0).standard_normal((NOISE_SIDE // 4,) * 2, np.float32)
    return np.asarray(Image.fromarray(coarse).resize((NOISE_SIDE,) * 2, Image.Resampling.BICUBIC))


def noise_at(rows: Floats, columns: Floats) -> Floats:
    """Look up smooth noise with a spread of about 1, whose blobs are about 4 wide."""
    values: Floats = _noise()[rows.astype(int) % NOISE_SIDE, columns.astype(int) % NOISE_SIDE]
    return values


class Figure:
    """All points of one person, with a run of them for each tube."""

    def __init__(self, outfit: Outfit) -> None:
        self.outfit = outfit
        tubes = [*_trunk(outfit), *_head(outfit), *_arms(outfit), *_legs(outfit)]
        tubes += _bag(outfit.bag, outfit.body.girth) if outfit.bag else []
        tubes += _bicycle() if outfit.body.cycles else []
        self.bones = [tube.bone for tube in tubes]
        self.runs = [np.stack(np.broadcast_arrays(one.x, one.y, one.z))[:, one.present] for one in tubes]
        self.tube = np.repeat(np.arange(len(tubes)), [run.shape[1] for run in self.runs])
        self.regions = np.array([tube.region for tube in tubes], np.uint8)
        self.points = np.concatenate(self.runs, axis=1)
        self.normals = np.concatenate([tube.normals[tube.present] for tube in tubes])
        self.colours = np.concatenate([tube.colours[tube.present] for tube in tubes])
        self.creases = np.concatenate([tube.creases[tube.present] for tube in tubes])


def _shoulders(outfit: Outfit) -> float:
    return (0.108 - 0.014 * outfit.body.curves) * float(outfit.body.girth**0.6)


def _trunk(outfit: Outfit) -> Iterator[Tube]:
    """Its heights count from the hips."""
    body, top, bottom, bag = outfit.body, outfit.top, outfit.bottom, outfit.bag
    girth, curves, slack, hem = body.girth, body.curves, top.slack, top.hem - HIP
    hips, wide = (0.092 + 0.01 * curves) * girth, _shoulders(outfit)
    waist = (0.086 - 0.013 * curves) * girth**1.3 + slack
    rings = [
        (0.335, 0.028, 0.028, -0.008),
        (0.3, wide * 0.93, 0.045 * girth, -0.01),
        (0.275, wide + slack / 2, 0.056 * girth + slack, -0.005),
        (0.2, 0.094 * girth + slack - 0.008 * curves, (0.067 + 0.005 * curves) * girth + slack, 0.004),
        (0.1, waist, 0.061 * girth**1.6 + slack, 0.004),
        (0.0, hips + slack, 0.07 * girth + slack, -0.004),
        (-0.045, hips + slack * (hem < -0.03), 0.064 * girth + slack, -0.004),
    ]
    trunk = Tube("spine", Region.TRUNK, rings).dress(top.fabric)
    front, centre = trunk.z > 0, abs(trunk.x)
    trunk.stamp(top.front, 0.25, front)
    trunk.stamp(top.back, 0.26, ~front)
    if top.inner:
        trunk.dress(top.inner, front & (centre < top.opening * (1 - trunk.y)))
    neckline = np.hypot(trunk.x * 1.4, (trunk.y - 0.34) * np.where(front, 1 - 0.35 * curves, 2.5))
    if top.trim is not None:
        trunk.paint(top.trim, (neckline < 0.07) | (trunk.y < hem + 0.015))
    trunk.paint(
        body.skin, (neckline < 0.045) | ((top.sleeve_length == 0) & (centre > 0.07) & (trunk.y > 0.24))
    )
    trunk.dress(bottom.fabric, trunk.y < hem)
    if bag and bag.carrying != "hand":
        slope = {"backpack": 0.0, "across": 0.55, "shoulder": -0.08}[bag.carrying]
        start = {"backpack": 0.062, "across": -0.055, "shoulder": 0.075}[bag.carrying]
        sideways = centre if bag.carrying == "backpack" else trunk.x * bag.side
        half, low = (0.012, 0.14) if bag.carrying == "backpack" else (0.008, 0.02)
        trunk.paint(bag.straps, (abs(sideways - start - slope * (0.31 - trunk.y)) < half) & (trunk.y > low))
    yield trunk
    if top.hood:
        hood = [(0.36, 0.03, 0.01, -0.045), (0.32, 0.065, 0.04, -0.045), (0.24, 0.02, 0.008, -0.07)]
        yield Tube("spine", Region.TRUNK, hood).paint(top.fabric.colour, creases=1.5)
    for worn, fabric, drop, flare in (
        (bottom.skirt, bottom.fabric, 0.06 + 0.4 * bottom.length, 0.012 + 3 * bottom.slack),
        (hem < -0.05, top.fabric, -hem, 0.012 + slack),
    ):
        if worn:
            waistband = (-0.02, hips + slack, 0.069 * girth + slack)
            edge = (-drop, hips + flare, 0.085 * girth + flare)
            yield Tube("hips", Region.LEGS, [waistband, edge]).dress(fabric)


def _head(outfit: Outfit) -> Iterator[Tube]:
    """Its heights count from the base of the neck."""
    head, skin = outfit.head, outfit.body.skin
    yield Tube("head", Region.HEAD, [(0.04, 0.026, 0.027), (-0.015, 0.029, 0.03, -0.005)]).paint(skin * 0.85)
    rings = [
        (0.152, 0.003, 0.003),
        (0.143, 0.032, 0.036),
        (0.118, 0.051, 0.058),
        (0.085, 0.052, 0.061, 0.002),
    ]
    skull = Tube("head", Region.HEAD, [*rings, (0.045, 0.042, 0.048, 0.01), (0.018, 0.018, 0.02, 0.028)])
    turn = abs(skull.angle)
    skull.paint(skin, creases=0.2)
    skull.paint(skin * 0.5, (abs(skull.y - 0.083) < 0.006) & (abs(turn - 0.42) < 0.22))
    skull.paint(skin * 0.72, (abs(skull.y - 0.043) < 0.004) & (turn < 0.35))
    hairline = np.interp(turn, [0.7, 1.5, 2.3], [0.108, 0.02 if head.hair_length else 0.085, 0.042])
    skull.paint(head.hair, skull.y > hairline, 1.2)
    if head.hat is not None:
        skull.paint(head.hat, skull.y > 0.1)
        brim = Tube("head", Region.HEAD, [(0.108, 0.05, 0.058), (0.095, 0.085, 0.1)]).paint(head.hat)
        brim.present &= head.brim | (abs(brim.angle) < 0.7)
        yield brim
    yield skull
    if head.hair_length:
        end = 0.03 - head.hair_length
        tail = [(0.11, 0.01, 0.01, -0.06), (0.07, 0.022, 0.02, -0.075), (end, 0.008, 0.008, -0.08)]
        loose = [(0.11, 0.053, 0.059, -0.003), (0.03, 0.06, 0.055, -0.016), (end, 0.05, 0.03, -0.055)]
        hair = Tube("head", Region.HEAD, tail if head.ponytail else loose).paint(head.hair, creases=1.2)
        hair.present &= head.ponytail | (abs(hair.angle) > 1.1)
        yield hair


def _limb(
    bone: str, region: Region, radii: Sequence[tuple[float, float]], covered: float, slack: float
) -> tuple[Tube, Mask]:
    """Return a tube with rounded ends, and the part of it that cloth covers and widens."""
    heights, sizes = zip(*radii, strict=True)
    stops = sorted({*heights, *(y for y in (covered, covered + 0.003) if heights[0] < y < heights[-1])})
    wide = np.interp(stops, heights, sizes) + slack * (np.array(stops) <= covered)
    rings = [(-y, radius, radius * 1.06) for y, radius in zip(stops, wide, strict=True)]
    first, last = (wide[0] * 0.7, 0.004, 0.004), (-stops[-1] - wide[-1] * 0.7, 0.004, 0.004)
    tube = Tube(bone, region, [first, *rings, last])
    return tube, (-tube.y <= covered + 0.002) & (covered > 0)


def _arms(outfit: Outfit) -> Iterator[Tube]:
    top, girth = outfit.top, outfit.body.girth * (1 - 0.12 * outfit.body.curves)
    covered = min(1, top.sleeve_length) * (UPPER_ARM + FOREARM)
    upper = [(0, 0.03 * girth), (0.06, 0.029 * girth), (UPPER_ARM, 0.023 * girth)]
    lower = [(0, 0.023 * girth), (0.05, 0.024 * girth), (FOREARM, 0.015), (0.19, 0.021), (0.22, 0.012)]
    for side in "-+":
        for bone, radii, reach in (("arm", upper, covered), ("forearm", lower, covered - UPPER_ARM)):
            tube, sleeve = _limb(bone + side, Region.TRUNK, radii, reach, 0.004 + top.slack / 2)
            tube.paint(outfit.body.skin).dress(top.sleeves, sleeve)
            yield tube if top.trim is None else tube.paint(top.trim, sleeve & (-tube.y > reach - 0.014))


def _legs(outfit: Outfit) -> Iterator[Tube]:
    bottom, shoes, girth = outfit.bottom, outfit.shoes, outfit.body.girth
    covered = (bottom.length - 0.1 * bottom.skirt) * (THIGH + SHIN)
    thigh = [(0, 0.051 * girth), (0.08, 0.049 * girth), (THIGH, 0.033 * girth)]
    shin = [(0, 0.033 * girth), (0.07, 0.034 * girth), (0.19, 0.022), (SHIN, 0.02)]
    foot = [(0.02, 0.02, 0.023), (-0.005, 0.025, 0.045, 0.016), (-0.02, 0.028, 0.07, 0.034)]
    for side in "-+":
        for bone, radii, reach in (("thigh", thigh, covered), ("shin", shin, covered - THIGH)):
            tube, cloth = _limb(bone + side, Region.LEGS, radii, reach, 0.002 + bottom.slack)
            tube.paint(outfit.body.skin)
            if bone == "shin":
                tube.paint(shoes.colour, -tube.y > SHIN - shoes.shaft)
            tube.dress(bottom.fabric, cloth)
            if bottom.seam is not None:
                tube.paint(bottom.seam, cloth & (abs(tube.angle - float(f"{side}1.57")) < 0.22))
            yield tube
        shoe = Tube("foot" + side, Region.LEGS, [*foot, (-0.036, 0.028, 0.073, 0.035)]).paint(shoes.colour)
        yield shoe.paint(shoes.sole, shoe.y < -0.024)


def _bag(bag: Bag, girth: float) -> list[Tube]:
    back = -0.064 * girth - 0.04 * bag.size
    bone, top, height, across, deep, forward, sideways = {
        "backpack": ("spine", 0.28, 0.235, 0.083, 0.047, back, 0.0),
        "across": ("spine", 0.05, 0.11, 0.045, 0.06, -0.035 * bag.side, 0.11 * girth),
        "shoulder": ("spine", 0.14, 0.15, 0.034, 0.085, -0.025, 0.125 * girth),
        "hand": ("carried", -0.02, 0.16, 0.04, 0.075, 0.0, 0.015),
    }[bag.carrying]
    outline = ((0, 0.1), (0.04, 0.62), (0.25, 0.9), (0.85, 1), (0.98, 0.85), (1, 0.1))
    size = bag.size
    rings = [
        (top - y * height * size, across * wide * size, deep * wide * size, forward) for y, wide in outline
    ]
    tube = Tube(bone, Region.TRUNK, rings, boxy=True).dress(bag.fabric)
    tube.paint(bag.straps * 0.7, abs(tube.y - (top - 0.5 * height * size)) < 0.004)
    tube.stamp(bag.badge, top - 0.05, tube.z < forward)
    return [tube.moved(sideways * bag.side)]


def _bicycle() -> list[Tube]:
    """Its tubes lie along Y like any other, and its bones turn them."""
    steel, rubber = hsv(0, 0, 0.5), hsv(0, 0, 0.12)
    tyre = [(0.008, 0.18, 0.18), (0.008, 0.2, 0.2), (-0.008, 0.2, 0.2), (-0.008, 0.18, 0.18)]
    bar = [(0, 0.011, 0.011), (-0.42, 0.011, 0.011)]
    wheels = [Tube(bone, Region.BACKGROUND, tyre).paint(rubber) for bone in ("wheel-", "wheel+")]
    return wheels + [Tube(bone, Region.BACKGROUND, bar).paint(steel) for bone in ("fork", "post", "stay")]


class Joint(NamedTuple):
    """Where a bone starts, and how it is turned."""

    origin: Floats
    turn: Floats

    def then(self, offset: Sequence[float], pitch: float = 0, yaw: float = 0, roll: float = 0) -> "Joint":
        """Return the next joint. A positive pitch swings a hanging limb forward."""
        (a, b, c), (d, e, f) = np.sin([pitch, yaw, roll]), np.cos([pitch, yaw, roll])
        turn = np.array([[e, 0, b], [0, 1, 0], [-b, 0, e]]) @ [
            [f, -c * d, -c * a],
            [c, f * d, f * a],
            [0, -a, d],
        ]
        return Joint(
            (self.origin + self.turn @ offset).astype(np.float32), (self.turn @ turn).astype(np.float32)
        )


def random_pose(outfit: Outfit, ground: Joint, random: Random) -> dict[str, Joint]:
    """Place every bone at one moment of walking, standing or cycling."""
    riding = outfit.body.cycles and random.random() < 0.85
    phase, wobble = random.uniform(0, 2 * np.pi), random.normal
    stride = random.uniform(0.25, 0.56) if random.random() < 0.88 else 0.05
    stride *= 0.7 if outfit.bottom.skirt else 1
    hips = ground.then((0, HIP - 0.1 * stride * np.sin(phase) ** 2, 0), roll=wobble(0, 0.02))
    spine = hips.then((0, 0, 0), wobble(-0.3 if riding else -0.04, 0.06), wobble(0, 0.12), wobble(0, 0.025))
    head = spine.then((0, NECK - HIP, 0), wobble(-0.1, 0.16), wobble(0, 0.35), wobble(0, 0.06))
    joints = {"hips": hips, "spine": spine, "head": head}
    for name, side in (("-", -1), ("+", 1)):
        swing, lift = side * np.sin(phase), max(0, side * np.cos(phase + 0.5))
        hip, knee = stride * swing + 0.08, 0.08 + 2.3 * stride * lift**2
        if riding:
            hip, knee = 0.85 + 0.35 * swing, 1.25 + 0.45 * swing
        thigh = hips.then((side * 0.047 * outfit.body.girth, -0.01, 0), hip, 0, side * wobble(0, 0.035))
        shin = thigh.then((0, -THIGH, 0), -knee)
        foot = shin.then((0, -SHIN + 0.01, 0), 0.4 * knee - 0.3 * hip, side * 0.15)
        carries = outfit.bag is not None and outfit.bag.carrying == "hand" and outfit.bag.side == side
        shoulder, elbow, inward = -0.8 * stride * swing, random.uniform(0.1, 0.55), 0.0
        if riding:
            shoulder, elbow = 0.85, 0.35
        elif not carries and random.random() < 0.3:
            shoulder, elbow, inward = (
                random.uniform(-0.1, 0.5),
                random.uniform(1.1, 2.4),
                random.uniform(0.2, 1),
            )
        socket = (side * (_shoulders(outfit) - 0.002), SHOULDER - HIP - 0.005, -0.005)
        arm = spine.then(socket, shoulder, 0, side * random.uniform(0.07, 0.22))
        forearm = arm.then((0, -UPPER_ARM, 0), elbow, -side * inward)
        limbs = {"thigh": thigh, "shin": shin, "foot": foot, "arm": arm, "forearm": forearm}
        joints |= {bone + name: joint for bone, joint in limbs.items()}
        if carries:
            joints["carried"] = Joint(forearm.then((0, -0.19, 0)).origin, hips.turn)
    bicycle = ground.then((0 if riding else 0.2, -0.02, 0.1))
    return joints | {
        "wheel-": bicycle.then((0, 0.2, -0.3), roll=np.pi / 2),
        "wheel+": bicycle.then((0, 0.2, 0.34), roll=np.pi / 2),
        "fork": bicycle.then((0, 0.6, 0.2), 0.33),
        "post": bicycle.then((0, 0.5, -0.12), 0.3),
        "stay": bicycle.then((0, 0.48, 0.24), -0.75),
    }
