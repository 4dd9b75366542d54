"""Drawn pedestrians, for the demo and the tests. They show no real person."""

import colorsys
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from reidloop_engine.data.image_set import Split, Track
from reidloop_engine.data.images import encode_jpeg
from reidloop_engine.data.listing import Row
from reidloop_engine.data.manifest import write_manifest

WIDTH, HEIGHT = 48, 96
FRAMES_APART = 10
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

    def write_tracks(self, root: Path, *, labelled: int = 0, tested: int = 0) -> Path:
        """Write a manifest of tracks, as a tracker gives them: each person passes each camera once.

        The first `labelled` people have their ids, and `tested` more people give query and gallery rows.
        """
        rows = []
        for person, camera, shot in product(
            range(self.people + tested), range(self.cameras), range(self.shots)
        ):
            name, person_id = f"camera-{camera + 1}", f"person-{person:03d}"
            if person >= self.people:
                split: Split = "gallery" if camera or shot else "query"
                rows.append(Row(f"test/{person_id}/{name}/{shot}.jpg", person_id, name, split))
            else:
                number = self._passers(camera).index(person) + 1
                first = number * self.shots * 2 // 3 * FRAMES_APART  # before the one ahead has left
                track = Track(name, str(number), "", first, first + self.shots * FRAMES_APART)
                frame, given = first + shot * FRAMES_APART, person_id if person < labelled else ""
                path = f"{name}/{number}/{frame}.jpg"
                rows.append(Row(path, given, name, "train" if tested else None, track, frame))
            (root / rows[-1].path).parent.mkdir(parents=True, exist_ok=True)
            (root / rows[-1].path).write_bytes(self.photo(person, camera, shot))
        (root / "manifest.csv").write_text(write_manifest(rows), encoding="utf-8", newline="")
        return root

    def person_of(self, track: Track) -> int:
        """Whom a track of `write_tracks` shows."""
        return self._passers(int(track.camera.removeprefix("camera-")) - 1)[int(track.track_id) - 1]

    def _passers(self, camera: int) -> list[int]:
        return [
            int(person) for person in np.random.default_rng([self.seed, 5, camera]).permutation(self.people)
        ]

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
