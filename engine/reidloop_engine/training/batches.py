"""The batches of a step, restyled and augmented on the device."""

from collections.abc import Sequence

import numpy as np
import torch

from reidloop_engine.memory.nobody import with_detail_of
from reidloop_engine.runtime import Runtime, to_device
from reidloop_engine.training.augment import augment
from reidloop_engine.training.loading import Loaded, draw, load
from reidloop_engine.training.objective import Batch
from reidloop_engine.training.task import Task


def draw_batches(task: Task, step: int, runtime: Runtime) -> list[Batch]:
    return make_batches(task, load(draw(task, step), task.recipe.network), step, runtime)


def make_batches(task: Task, loaded: Sequence[Loaded], step: int, runtime: Runtime) -> list[Batch]:
    recipe, random = task.recipe, np.random.default_rng([task.recipe.seed, 6, step])

    def batch(images: torch.Tensor, labels: torch.Tensor, replayed: bool, restyled: bool) -> Batch:
        return Batch(augment(images, recipe.train.erase_probability, random), labels, replayed, restyled)

    batches = []
    for number, one in enumerate(loaded):
        images, labels, replayed = (
            runtime.pixels(one.images),
            to_device(one.labels, runtime.device),
            number > 0,
        )
        if not len(labels):
            lenders = loaded[0].images[np.resize(random.permutation(len(loaded[0].images)), len(images))]
            figures = with_detail_of(runtime.pixels(lenders), images)
            batches.append(batch(figures, labels, replayed, restyled=False))
            continue
        batches.append(batch(images, labels, replayed, restyled=False))
        style = task.style if replayed else task.previous_style
        if style is not None and recipe.replay.style_weight and recipe.replay.styled_share:
            each = (recipe.replay if replayed else recipe.train).images_per_person
            count = each * max(2, round(recipe.replay.styled_share * len(labels) / each))
            batches.append(batch(style.restyle(images[:count]), labels[:count], replayed, restyled=True))
    return batches
