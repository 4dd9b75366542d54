"""A memory of nobody: drawn people, condensed toward what a group of real ones does to the network.

A group gives only moments over all of its patches. Any average of photographs could be unmixed.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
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
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import BATCH_SIZE
from reidloop_engine.networks.tensor_file import require_finite
from reidloop_engine.recipes.schema import Recipe
from reidloop_engine.runtime import Runtime, memory_limited_by
from reidloop_engine.style.network import StyleModel
from reidloop_engine.training.augment import crop_and_flip

COLOUR_GRID, SHAPE_GRID = (8, 4), (12, 6)
ONE_OUTSIDE_IN = 3  # so that the audit has people to tell the groups from
MATCHED_BLOCKS = slice(0, -1, 3)  # The last block is left out, since it says who someone is.
RATE = 0.012  # of the range of a pixel, for each of the three scales


class Group(NamedTuple):
    sources: dict[str, list[int]]  # by person, the photographs that it was aimed at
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


class GroupCondenser(NamedTuple):
    images: ImageSet
    model: Embedder
    style: StyleModel | None
    recipe: Recipe
    runtime: Runtime

    @memory_limited_by("memory.people_per_group")
    def run(self, budget: int, progress: Callable[[float], None]) -> list[Group]:
        chosen, groups = choose_groups(self.images, budget, self.recipe), []
        each = self.recipe.memory.images_per_person * min(1.0, budget / sum(map(len, chosen)))
        for people in chosen:
            groups.append(self._group(people, max(1, round(each * len(people)))))
            progress(len(groups) / len(chosen))
        return groups

    def _group(self, people: Sequence[str], count: int) -> Group:
        memory, network, seed = self.recipe.memory, self.recipe.network, self.recipe.seed
        most = memory.real_images_per_person
        sources = {one: divide_photographs(self.images, one, seed).usable[:most] for one in people}
        rows = [index for own in sources.values() for index in own]
        photographs = pixels.load(self.images, rows, network, memory.masked)
        # Whoever could draw the same people could take them away, and the recipe's seed is no secret.
        secret = [seed, *hashlib.sha256(photographs.numpy().tobytes()).digest()]
        drawn = self.runtime.pixels(
            pixels.load(drawn_strangers(secret, count), range(count), network, memory.masked)
        )
        if self.style:
            drawn = self.runtime.place(self.style).eval().restyle(drawn)
        made = pixels.quantize(self._condense(drawn, photographs, np.random.default_rng(secret)))
        if memory.max_similarity is not None:
            made = made[likeness_to_nearest(made, photographs) <= memory.max_similarity]
        return Group(sources, [MemoryImage("", pixels.to_png(one)) for one in made], count - len(made))

    def _condense(
        self, drawn: torch.Tensor, photographs: torch.Tensor, random: np.random.Generator
    ) -> torch.Tensor:
        """Replay holds a layer still along the directions that its inputs take, so those are matched."""
        model = self.runtime.place(self.model).eval().requires_grad_(False)
        blocks = model.backbone.blocks()[MATCHED_BLOCKS]
        if not (blocks and self.recipe.memory.group_steps):
            return drawn
        batches = (self._patches(blocks, self.runtime.pixels(one)) for one in photographs.split(BATCH_SIZE))
        targets = [Moments(torch.cat(own)) for own in zip(*batches, strict=True)]
        size = drawn.shape[2:]
        # Coarse changes survive replay's shifts and flips, where single pixels do not.
        grids = (size, [side // 4 for side in size], COLOUR_GRID)
        changes = [drawn.new_zeros(len(drawn), 3, *grid).requires_grad_() for grid in grids]
        optimizer = torch.optim.Adam(changes, RATE, betas=(0.5, 0.9))

        def changed() -> torch.Tensor:
            return sum((enlarged(change, size) for change in changes), drawn).clamp(0, 1)

        for _ in range(self.recipe.memory.group_steps):
            patches = self._patches(blocks, crop_and_flip(changed(), random))
            distances = [target.distance(own) for target, own in zip(targets, patches, strict=True)]
            torch.autograd.backward(distances)
            optimizer.step()
            optimizer.zero_grad()
        require_finite(*changes)
        return changed()

    def _patches(self, blocks: Sequence[nn.Module], images: torch.Tensor) -> list[torch.Tensor]:
        """Return each block's outputs, with a row for each patch of each image."""
        found: list[torch.Tensor] = []
        hooks = [one.register_forward_hook(lambda _, __, output: found.append(output)) for one in blocks]
        try:
            with self.runtime.autocast():
                self.model(images)
        finally:
            for hook in hooks:
                hook.remove()
        rows = ((one.movedim(1, -1) if one.dim() == 4 else one).flatten(0, -2).float() for one in found)
        return [functional.layer_norm(one, one.shape[1:]) for one in rows]


class Moments:
    """The means and correlations of a block's channels, in units of their spread among real patches."""

    def __init__(self, patches: torch.Tensor) -> None:
        spread, self.mean = torch.std_mean(patches, dim=0, correction=0)
        self.spread = spread + 0.1 * spread.mean() + 1e-6
        self.products = self._products(patches)

    def distance(self, patches: torch.Tensor) -> torch.Tensor:
        return (self._products(patches) - self.products).norm() / self.products.norm()

    def _products(self, patches: torch.Tensor) -> torch.Tensor:
        # The column of ones puts the means among the products.
        rows = functional.pad((patches - self.mean) / self.spread, (0, 1), value=1)
        return rows.T @ rows / len(rows)


def with_detail_of(photographs: torch.Tensor, figures: torch.Tensor) -> torch.Tensor:
    """Return the figures' colours with the photographs' edges and folds."""
    size = photographs.shape[2:]
    return (photographs + enlarged(coarse(figures - photographs, SHAPE_GRID), size)).clamp(0, 1)


def coarse(images: torch.Tensor, grid: tuple[int, int]) -> torch.Tensor:
    return functional.adaptive_avg_pool2d(images, grid)


def enlarged(grids: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    images: torch.Tensor = functional.interpolate(grids, tuple(size), mode="bicubic")
    return images
