"""Sets of drawn people, in the form that a real site has."""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from reidloop_engine.data.image_set import ImageSet, Label
from reidloop_engine.data.images import encode_png
from reidloop_engine.drawing.cameras import Camera
from reidloop_engine.drawing.figures import Figure
from reidloop_engine.drawing.outfits import look_alike, random_outfit

SHARING_A_LOOK = 10
STRANGERS_PER_CAMERA = 8


def drawn_site(seed: int, people: int, cameras: int = 4) -> ImageSet:
    """Each camera takes one crop of each person when it is first read. The first camera's are the queries."""
    lenses = [Camera(np.random.default_rng([seed, 0, number])) for number in range(cameras)]

    @lru_cache(maxsize=1)
    def figure(person: int) -> Figure:
        return Figure(random_outfit(np.random.default_rng([seed, 1, person])))

    @cache
    def read(index: int) -> bytes:
        person, camera = divmod(index, cameras)
        return encode_png(
            lenses[camera].photograph(figure(person), np.random.default_rng([seed, 2, index])).image
        )

    labels = [
        Label(f"drawn-{person}", f"camera-{camera}", "gallery" if camera else "query")
        for person in range(people)
        for camera in range(cameras)
    ]
    return ImageSet(labels, read)


def drawn_strangers(seed: Sequence[int], people: int) -> ImageSet:
    """One crop of each person, taken when it is first read. Nobody has an id."""

    @cache
    def camera(number: int) -> Camera:
        return Camera(np.random.default_rng([4, number, *seed]))

    @cache
    def read(index: int) -> bytes:
        random = np.random.default_rng([5, index, *seed])
        figure = Figure(random_outfit(random))
        return encode_png(camera(index // STRANGERS_PER_CAMERA).photograph(figure, random).image)

    return ImageSet([Label("")] * people, read)


def drawn_look_alikes(seed: int, people: int) -> ImageSet:
    """One crop of each person. Each run of ten shares a look and a camera."""

    @cache
    def crops(look: int) -> list[bytes]:
        random = np.random.default_rng([seed, 3, look])
        camera, outfit = Camera(random), random_outfit(random)
        figures = (Figure(look_alike(outfit, random)) for _ in range(SHARING_A_LOOK))
        return [encode_png(camera.photograph(figure, random).image) for figure in figures]

    labels = [Label(f"drawn-{one}", f"camera-{one // SHARING_A_LOOK}", "gallery") for one in range(people)]
    return ImageSet(labels, lambda one: crops(one // SHARING_A_LOOK)[one % SHARING_A_LOOK])
