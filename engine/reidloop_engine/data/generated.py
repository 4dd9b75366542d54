"""Drawn pedestrians, for the demo and the tests. They show no real person."""

import colorsys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from reidloop_engine.data.images import encode_jpeg

WIDTH, HEIGHT = 48, 96
WHITE = (255, 255, 255)
Colour = tuple[int, ...]


@dataclass(frozen=True)
class GeneratedSite:
    """People are told apart by their clothes, under light that differs by site and camera."""

    seed: int
    people: int = 40
    cameras: int = 2
    shots: int = 3
    borrowed_shirts: bool = False  # another for every shot, so that they say nothing of identity
    uniform_trousers: bool = False  # white for everyone

    def write(self, root: Path) -> Path:
        """Write the site in the `folders` layout."""
        for person in range(self.people):
            for camera in range(self.cameras):
                folder = root / f"person-{person:03d}" / f"camera-{camera + 1}"
                folder.mkdir(parents=True, exist_ok=True)
                for shot in range(self.shots):
                    (folder / f"{shot}.jpg").write_bytes(self.photo(person, camera, shot))
        return root

    def photo(self, person: int, camera: int = 0, shot: int = 0) -> bytes:
        wardrobe = np.random.default_rng([self.seed, 1, person])
        chance = np.random.default_rng([self.seed, 2, person, camera, shot])
        shirt, stripe = (_colour(chance if self.borrowed_shirts else wardrobe) for _ in range(2))
        trousers, boots = (WHITE if self.uniform_trousers else _colour(wardrobe) for _ in range(2))

        image = Image.new("RGB", (WIDTH, HEIGHT), _colour(chance, saturation=0.4))
        draw = ImageDraw.Draw(image)
        x, y = WIDTH // 2 + int(chance.integers(-4, 5)), int(chance.integers(0, 5))
        draw.ellipse((x - 6, y + 2, x + 6, y + 16), fill=(214, 172, 140))
        draw.rectangle((x - 14, y + 17, x + 14, y + 50), fill=shirt)
        draw.rectangle((x - 14, y + 29, x + 14, y + 38), fill=stripe)
        for left in (x - 12, x + 1):
            draw.rectangle((left, y + 51, left + 11, y + 74), fill=trousers)
            draw.rectangle((left, y + 75, left + 11, y + 90), fill=boots)

        site_light = np.random.default_rng([self.seed, 3]).uniform(0.7, 1.1, 3)
        camera_light = np.random.default_rng([self.seed, 4, camera]).uniform(0.85, 1.15, 3)
        pixels = np.asarray(image) * site_light * camera_light + chance.normal(0, 5, (HEIGHT, WIDTH, 3))
        return encode_jpeg(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))


def _colour(random: np.random.Generator, saturation: float = 1.0) -> Colour:
    hue, depth, value = random.uniform((0, 0.3, 0.3), 1)
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, depth * saturation, value))
