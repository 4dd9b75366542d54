"""A memory of nobody: drawn people, in the colours that a group of real ones shows.

A photograph gives 48 numbers and no pixel. Any average of photographs, however many, could be unmixed.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from reidloop_engine import pixels
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.drawing.people import drawn_strangers
from reidloop_engine.memory.memory import (
    MemoryImage,
    divide_photographs,
    several_cameras_first,
    shuffled_people,
)
from reidloop_engine.memory.similarity import likeness_to_nearest
from reidloop_engine.recipes.schema import Recipe

COLOUR_GRID = (8, 4)  # its left and right halves are averaged
NOISE_GRID = (12, 6)
NOISE = 0.08  # it hides the faint directions, in which a photograph would stand out
COLOUR_SHARE_OF_NOISE = 0.5
MOST_PHOTOGRAPHS = 32  # of one person
ONE_OUTSIDE_IN = 3  # so that the audit has people to tell the groups from


class Group(NamedTuple):
    sources: dict[str, list[int]]  # by person, the photographs whose colours went in
    images: list[MemoryImage]
    too_similar: int


def choose_groups(images: ImageSet, budget: int, recipe: Recipe) -> list[list[str]]:
    """None is smaller than the recipe asks, unless the site is."""
    count, size = len(images.by_person), recipe.memory.people_per_group
    # By lot, or those outside would be the people of one camera, who have too few photographs to test.
    inside = shuffled_people(images, recipe.seed)[: max(size, count - count // ONE_OUTSIDE_IN)]
    people = several_cameras_first(images, inside)[: max(size, budget)]
    groups = max(1, len(people) // size)
    return [people[number::groups] for number in range(groups)]


def draw_groups(
    images: ImageSet, budget: int, recipe: Recipe, progress: Callable[[float], None]
) -> list[Group]:
    chosen, groups = choose_groups(images, budget, recipe), []
    each = recipe.memory.images_per_person * min(1.0, budget / sum(map(len, chosen)))
    for people in chosen:
        groups.append(_draw_group(images, people, max(1, round(each * len(people))), recipe))
        progress(len(groups) / len(chosen))
    return groups


def _draw_group(images: ImageSet, people: Sequence[str], count: int, recipe: Recipe) -> Group:
    sources = {one: divide_photographs(images, one, recipe.seed).usable[:MOST_PHOTOGRAPHS] for one in people}
    rows = [index for own in sources.values() for index in own]
    photographs = pixels.load(images, rows, recipe.network, recipe.memory.masked)
    colours = torch.cat([coarse(some / 255, COLOUR_GRID) for some in photographs.split(MOST_PHOTOGRAPHS)])
    random = _unguessable(colours, recipe)
    strangers = drawn_strangers(random.integers(2**32, size=4).tolist(), count)
    drawn = pixels.load(strangers, range(count), recipe.network) / 255
    made = pixels.quantize(in_colours_like(colours, drawn, random))
    if (ceiling := recipe.memory.max_similarity) is not None:
        made = made[likeness_to_nearest(made, photographs) <= ceiling]
    return Group(sources, [MemoryImage("", pixels.to_png(one)) for one in made], count - len(made))


def _unguessable(colours: torch.Tensor, recipe: Recipe) -> np.random.Generator:
    """Whoever knew the draws could take the noise away, and the recipe's seed is no secret."""
    return np.random.default_rng([recipe.seed, 13, *pixels.quantize(colours).flatten().tolist()])


def in_colours_like(colours: torch.Tensor, people: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Colours each person from the normal distribution that has these grids' mean and covariance."""

    def normal(*shape: int) -> torch.Tensor:
        return torch.from_numpy(random.standard_normal(shape, np.float32))

    count, size, even = len(people), people.shape[2:], (colours + colours.flip(-1)) / 2
    drawn = (
        even.mean(0) + torch.tensordot(normal(count, len(even)), even - even.mean(0), 1) / len(even) ** 0.5
    )
    noise = normal(count, 1, *NOISE_GRID) + COLOUR_SHARE_OF_NOISE * normal(count, 3, *NOISE_GRID)
    return with_detail_of(people, (enlarged(drawn, size) + NOISE * enlarged(noise, size)).clamp(0, 1))


def with_detail_of(detailed: torch.Tensor, coloured: torch.Tensor) -> torch.Tensor:
    """Returns the edges and folds of the first images, in the broad colours of the second."""
    return (detailed + enlarged(coarse(coloured - detailed, NOISE_GRID), detailed.shape[2:])).clamp(0, 1)


def coarse(images: torch.Tensor, grid: tuple[int, int]) -> torch.Tensor:
    return functional.adaptive_avg_pool2d(images, grid)


def enlarged(grids: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    images: torch.Tensor = functional.interpolate(grids, tuple(size), mode="bicubic")
    return images
