"""The four batches of a step. They depend on the seed and the step alone, so a resumed run gets the same."""

from collections.abc import Sequence

import numpy as np
import torch

from reidloop_engine import pixels
from reidloop_engine.recipes.schema import ReplayRecipe, TrainRecipe
from reidloop_engine.runtime import Runtime
from reidloop_engine.style.network import StyleModel
from reidloop_engine.training.augment import augment
from reidloop_engine.training.objective import Batch
from reidloop_engine.training.task import Person, Task


def draw_batches(task: Task, step: int, runtime: Runtime) -> list[Batch]:
    recipe, random = task.recipe, np.random.default_rng([task.recipe.seed, 2, step])

    def draw(
        people: Sequence[Person], shape: TrainRecipe | ReplayRecipe, style: StyleModel | None, replayed: bool
    ) -> list[Batch]:
        # With too few people the batch shrinks, and with too few images they repeat.
        chosen = [
            people[i] for i in random.choice(len(people), min(shape.people_per_batch, len(people)), False)
        ]
        each = shape.images_per_person
        loaded = [
            pixels.load(person.images, np.resize(random.permutation(person.indices), each), recipe.network)
            for person in chosen
        ]
        images = runtime.pixels(torch.cat(loaded))
        labels = torch.tensor([person.label for person in chosen]).repeat_interleave(each).to(runtime.device)
        batches = [Batch(augment(images, recipe.train.erase_probability, random), labels, replayed)]
        if style is not None and recipe.replay.style_weight and recipe.replay.styled_share:
            count = each * max(2, round(recipe.replay.styled_share * len(chosen)))
            styled = augment(style.restyle(images[:count]), recipe.train.erase_probability, random)
            batches.append(Batch(styled, labels[:count], replayed, restyled=True))
        return batches

    batches = draw(task.new_people, recipe.train, task.previous_style, replayed=False)
    if task.remembered_people:
        batches += draw(task.remembered_people, recipe.replay, task.style, replayed=True)
    return batches
