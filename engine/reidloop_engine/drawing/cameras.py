"""A made-up camera: its scene, its light and its faults, and the crops that it takes of drawn people."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from reidloop_engine.drawing.figures import Figure, Floats, Joint, noise_at, random_pose
from reidloop_engine.drawing.outfits import Random, hsv

CROP = (64, 128)
SCENE = (320, 208)
SPRITE = (112, 136)  # A figure is drawn on this canvas, and then moved into the crop.
PIXELS_PER_HEIGHT = 112
NIGHT_SHARE = 0.04
BILINEAR = Image.Resampling.BILINEAR


class Crop(NamedTuple):
    image: Image.Image
    regions: Image.Image  # Each pixel holds the `Region` of the person that it shows.


class Sprite(NamedTuple):
    colours: Image.Image
    regions: Image.Image


class Camera:
    def __init__(self, random: Random) -> None:
        between = random.uniform
        self.scene = _scene(random)
        self.tilt = min(0.9, random.gamma(2.2, 0.13))
        self.heading = between(0, 2 * np.pi)
        self.sun, self.sunlight = (
            np.array([random.normal(0, 0.7), 1, random.normal(0.4, 0.5)]),
            between(0.25, 0.8),
        )
        self.stretch, self.looseness = between(1.0, 1.35), between(0.3, 1.3)
        warmth, tint = random.normal(0, 0.05), random.normal(0, 0.02)
        self.gains = np.exp(random.normal(-0.06, 0.18) + np.array([warmth, tint, -warmth]))
        self.gamma, self.haze = random.lognormal(0.06, 0.2), max(0, random.normal(0.03, 0.06))
        self.haze_colour = 1 + random.normal(0, 0.12, 3)
        self.saturation = 0 if random.random() < NIGHT_SHARE else random.lognormal(-0.1, 0.22)
        self.resolution, self.sharpening = between(0.55, 1.35), max(0, random.normal(0.2, 0.7))
        self.grain, self.quality = between(0.5, 4) * (1 if self.saturation else 2), int(between(60, 96))

    def photograph(self, figure: Figure, random: Random, bystanders: Sequence[Figure] = ()) -> Crop:
        left, top = (random.uniform(0, whole - 1.3 * side) for whole, side in zip(SCENE, CROP, strict=True))
        zoom = random.uniform(0.6, 1.3)
        canvas = self.scene.resize(CROP, BILINEAR, (left, top, left + zoom * CROP[0], top + zoom * CROP[1]))
        regions = Image.new("L", CROP)
        scale = (
            1.11 / (np.cos(self.tilt) + 0.22 * np.sin(self.tilt)) * random.lognormal(0, 0.07 * self.looseness)
        )
        x, y = random.normal(0, 4 * self.looseness, 2)
        if random.random() < 0.1:  # A detector's box is sometimes far too tight or too wide.
            change = random.uniform(0.7, 1.4)
            scale, y = scale * change, y + max(0, change - 1) * 60
        cast = [(figure, scale, x, y)]
        if bystanders and random.random() < 0.22:
            nearer, other = random.random() < 0.25, bystanders[int(random.integers(len(bystanders)))]
            beside = random.choice([-1, 1]) * random.uniform(26 if nearer else 14, 42)
            drop = random.uniform(5, 50) if nearer else random.uniform(-45, 0)
            cast.insert(int(nearer), (other, scale * (1 + drop / 200), beside, drop))
        for one, *placing in cast:
            sprite = self._place(self._sprite(one, random), random, *placing)
            canvas.paste(sprite.colours, mask=sprite.colours)
            regions.paste(
                sprite.regions if one is figure else 0, mask=sprite.regions.point([0] + [255] * 255)
            )
        if random.random() < 0.1:
            corners = [(-20, 140), (random.uniform(-20, 20), random.uniform(75, 125))]
            corners += [(random.uniform(30, 90), random.uniform(75, 135)), (84, 140)]
            cover = Image.new("L", CROP)
            ImageDraw.Draw(cover).polygon(corners, 255)
            canvas.paste(self.scene.crop((int(left), 0, int(left) + CROP[0], CROP[1])), mask=cover)
            regions.paste(0, mask=cover)
        return Crop(self._develop(canvas, random), regions)

    def _sprite(self, figure: Figure, random: Random) -> Sprite:
        along = self.heading + np.pi * random.integers(2) + random.normal(0, 0.35)
        yaw = along if random.random() < 0.6 else random.uniform(0, 2 * np.pi)
        eye = Joint(np.zeros(3, np.float32), np.eye(3, dtype=np.float32))
        ground = eye.then((0, 0, 0), -self.tilt - random.normal(0, 0.06)).then((0, -0.5, 0), yaw=yaw)
        pose = random_pose(figure.outfit, ground, random)
        joints = [pose[bone] for bone in figure.bones]
        moved = [
            joint.turn @ run + joint.origin[:, None] for joint, run in zip(joints, figure.runs, strict=True)
        ]
        x, y, depth = np.concatenate(moved, axis=1)
        scale = PIXELS_PER_HEIGHT * (1 + 0.12 * depth)  # What is nearer looks larger.
        columns = (SPRITE[0] / 2 + x * scale).astype(np.int32).clip(0, SPRITE[0] - 1)
        rows = (SPRITE[1] / 2 - y * scale).astype(np.int32).clip(0, SPRITE[1] - 1)
        # The point's number lies in the low bits, so one maximum finds the nearest point of each pixel.
        nearest = np.zeros(SPRITE[0] * SPRITE[1], np.int64)
        np.maximum.at(
            nearest,
            rows * SPRITE[0] + columns,
            ((depth + 2) * 4096).astype(np.int64) << 20 | np.arange(len(x)),
        )
        pixels = np.flatnonzero(nearest)
        seen = nearest[pixels] & (2**20 - 1)
        normals = np.einsum(
            "nij,nj->ni", np.stack([one.turn for one in joints])[figure.tube[seen]], figure.normals[seen]
        )
        light = self._light(figure, seen, normals, random) * _openness(pixels, depth[seen])
        colours, regions = np.zeros((len(nearest), 4), np.uint8), np.zeros(len(nearest), np.uint8)
        sheen = random.uniform(0, 0.06) * light**3  # Without it, black cloth would show no shape.
        colours[pixels, :3] = (255 * (figure.colours[seen] * light[:, None] + sheen[:, None])).clip(0, 255)
        colours[pixels, 3], regions[pixels] = 255, figure.regions[figure.tube[seen]]
        shape = SPRITE[::-1]
        return Sprite(Image.fromarray(colours.reshape(*shape, 4)), Image.fromarray(regions.reshape(shape)))

    def _light(self, figure: Figure, seen: np.ndarray, normals: Floats, random: Random) -> Floats:
        """Creases fall anew in each crop, or they would tell people apart."""
        sun = self.sun + random.normal(0, 0.25, 3)
        facing = normals @ sun / (np.linalg.norm(sun) * np.linalg.norm(normals, axis=1) + 1e-9)
        x, y, z = figure.points[:, seen]
        start, slant = random.uniform(0, 256, 2)[:, None] + 37 * figure.tube[seen], random.normal(0, 0.8)
        creases = noise_at(start[0] + 55 * y, start[1] + 170 * (x + z + slant * y))
        creases = 0.8 * (0.75 - abs(creases)) + 0.5 * noise_at(start[1] + 50 * y, start[0] + 60 * (x - z))
        shade = 1 + self.sunlight * (0.75 * facing.clip(-0.35) - 0.22)
        light = shade * (1 + random.uniform(0.08, 0.26) * figure.creases[seen] * creases)
        exposed: Floats = light.clip(0.1) * random.lognormal(0, 0.08)
        return exposed

    def _place(self, sprite: Sprite, random: Random, scale: float, x: float, y: float) -> Sprite:
        lean, wide = random.normal(0, 0.04), scale * self.stretch * random.lognormal(0, 0.06)
        to_sprite = np.array([[1 / wide, lean], [-lean, 1 / scale]])
        shift = np.array(SPRITE) / 2 - to_sprite @ (np.array(CROP) / 2 + (x, y))
        matrix = np.column_stack([to_sprite, shift]).ravel().tolist()
        colours = sprite.colours.transform(CROP, Image.Transform.AFFINE, matrix, BILINEAR)
        return Sprite(colours, sprite.regions.transform(CROP, Image.Transform.AFFINE, matrix))

    def _develop(self, canvas: Image.Image, random: Random) -> Image.Image:
        """Apply what the lens, the sensor and the recorder do to a picture."""
        levels = np.linspace(0, 1, 256) ** (self.gamma * random.lognormal(0, 0.06))
        gains = self.gains * random.lognormal(0, 0.08) * random.lognormal(0, 0.012, 3)
        curves = gains[:, None] * levels * (1 - self.haze) + self.haze * self.haze_colour[:, None] * 0.8
        image = canvas.point((255 * curves.clip(0, 1)).round().astype(int).ravel().tolist())
        shrink = min(1, self.resolution * random.lognormal(0, 0.22))
        image = image.resize((max(16, round(CROP[0] * shrink)), max(32, round(CROP[1] * shrink))), BILINEAR)
        image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.3, 0.7)))
        image = ImageEnhance.Sharpness(ImageEnhance.Color(image).enhance(self.saturation)).enhance(
            1 + 2 * self.sharpening
        )
        grain = self.grain * random.standard_normal((image.height, image.width, 1), np.float32)
        file = io.BytesIO()
        Image.fromarray((np.asarray(image) + grain).clip(0, 255).astype(np.uint8)).save(
            file, "JPEG", quality=self.quality
        )
        return Image.open(file).resize(CROP, Image.Resampling.BICUBIC)


def _openness(pixels: np.ndarray, depth: Floats) -> Floats:
    """A surface is darker where something nearer stands beside it."""
    depths = np.full(SPRITE[0] * (SPRITE[1] + 3), -9, np.float32)
    depths[pixels] = depth
    beside = depths[pixels + np.array([[-2], [2], [-2 * SPRITE[0]], [-4 * SPRITE[0]]])]
    shut: Floats = ((beside - depth - 0.015) * 25).clip(0, 1).sum(0)
    return 1 - 0.13 * shut


def _scene(random: Random) -> Image.Image:
    """Paint paving, and above it clutter of every size, as in a street."""
    between, (width, height) = random.uniform, SCENE
    brightness = random.lognormal(-0.1, 0.3)

    def paint(vivid: float = 0.1) -> tuple[int, ...]:
        hue = random.choice([random.random(), 0.08, 0.11, 0.27, 0.6])
        saturation = between(0.3, 0.8) if random.random() < vivid else between(0, 0.22)
        return tuple(int(one) for one in 255 * hsv(hue, saturation, min(1, brightness * between(0.1, 0.95))))

    ground = tuple(int(0.6 * one + 60 * brightness) for one in paint(0.15))
    scene = Image.new("RGB", SCENE, ground)
    pen, horizon = ImageDraw.Draw(scene), between(0, 1.2) * height
    for slope in random.normal(0, 0.25), random.normal(0, 2):
        joint, gap = tuple(int(one * between(0.7, 0.8)) for one in ground), between(7, 45)
        for y in np.arange(-abs(slope) * width, height + abs(slope) * width, gap * np.hypot(1, slope)):
            pen.line([(0, y), (width, y + slope * width)], joint if random.random() < 0.9 else paint())
    palette = [paint() for _ in range(9)]
    for size in sorted(4 / random.uniform(0.001, 1, int(between(15, 220))) ** 0.62, reverse=True):
        x, y, colour = between(0, width), horizon * between(-0.1, 1) - size / 2, palette[random.integers(9)]
        wide, tall = size * random.lognormal(0, 0.7, 2)
        box, kind = (x - wide, y - tall, x + wide, y + tall), random.random()
        if kind < 0.45:
            pen.rectangle(box, colour)
        elif kind < 0.65:
            pen.ellipse(box, colour)
        elif kind < 0.75:
            pen.ellipse((x - 2 * size, y - 3 * size, x + 2 * size, y + 3 * size), outline=colour, width=2)
        elif kind < 0.8:
            for bar in np.arange(x - 3 * wide, x + 3 * wide, between(4, 12)):
                pen.line([(bar, y - 3 * tall), (bar, y + tall)], colour, 2)
        else:
            pen.line(
                [(x - 4 * wide, y), (x + 4 * wide, y + random.normal(0, 2) * tall)],
                colour,
                int(between(1, 5)),
            )
    texture = np.ones((height, width), np.float32)
    for cell, most in ((1.5, 0.13), (5, 0.1), (40, 0.22)):
        coarse = random.standard_normal((int(height / cell), int(width / cell)), np.float32)
        texture += between(0, most) * np.asarray(Image.fromarray(coarse).resize(SCENE, BILINEAR))
    return Image.fromarray((np.asarray(scene) * texture[..., None]).clip(0, 255).astype(np.uint8))
