"""Choosing and loading the batches of a step, which are restyled and augmented on the device."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from typing import NamedTuple

import numpy as np
import torch

from reidloop_engine import pixels
from reidloop_engine.data.images import decode
from reidloop_engine.memory.nobody import with_detail_of
from reidloop_engine.recipes.schema import NetworkRecipe, ReplayRecipe, TrainRecipe
from reidloop_engine.runtime import Runtime, to_device
from reidloop_engine.training.augment import augment
from reidloop_engine.training.objective import Batch
from reidloop_engine.training.task import Person, Task

MOST_LOADERS = 8
LENT_SHARE = 0.5  # of the figures, which take the detail of real photographs in place of their own


# Which images a step sees. That depends on the seed and the step alone, so a resumed run gets the same.


class Drawn(NamedTuple):
    files: list[bytes]
    labels: list[int]  # none for figures


class Loaded(NamedTuple):
    """On the host, in 8 bits, person after person."""

    images: torch.Tensor
    labels: torch.Tensor


def draw(task: Task, step: int) -> list[Drawn]:
    """The new site's images, and then the remembered people's and the figures, where there are any."""
    recipe, random = task.recipe, np.random.default_rng([task.recipe.seed, 2, step])

    def among(people: Sequence[Person], shape: TrainRecipe | ReplayRecipe) -> Drawn:
        # With too few people the batch shrinks, and with too few images they repeat.
        chosen = random.choice(len(people), min(shape.people_per_batch, len(people)), replace=False)
        picks = [
            (people[number], index)
            for number in chosen
            for index in np.resize(_shuffled(people[number], random), shape.images_per_person)
        ]
        return Drawn([person.images.read(index) for person, index in picks], [one.label for one, _ in picks])

    drawn = [among(task.new_people, recipe.train)]
    if task.remembered_people:
        drawn.append(among(task.remembered_people, recipe.replay))
    if figures := task.figures:
        count = min(recipe.replay.people_per_batch * recipe.replay.images_per_person, len(figures))
        picks = (figures[number] for number in random.choice(len(figures), count, replace=False))
        drawn.append(Drawn([memory.read(index) for memory, index in picks], []))
    return drawn


def _shuffled(person: Person, random: np.random.Generator) -> list[int]:
    """A person shows each camera in turn, since two images from one camera teach little."""
    indices: list[int] = random.permutation(person.indices).tolist()
    turns = defaultdict[str, Iterator[int]](count)
    return sorted(indices, key=lambda index: next(turns[person.images.labels[index].camera]))


def load(drawn: Sequence[Drawn], size: NetworkRecipe) -> list[Loaded]:
    def pinned(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.pin_memory() if torch.cuda.is_available() else tensor

    return [
        Loaded(
            pinned(pixels.stack(map(decode, one.files), size)), torch.tensor(one.labels, dtype=torch.int64)
        )
        for one in drawn
    ]


def prefetch(task: Task, steps: Iterable[int]) -> Iterator[list[Loaded]]:
    """Decode the coming steps in threads. Files are read in this one, since an archive has one position."""
    loaders = min(MOST_LOADERS, torch.get_num_threads())
    ahead: deque[Future[list[Loaded]]] = deque()
    with ThreadPoolExecutor(loaders) as pool:
        for step in steps:
            ahead.append(pool.submit(load, draw(task, step), task.recipe.network))
            if len(ahead) > loaders:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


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
            lent = math.ceil(LENT_SHARE * len(images))
            lenders = loaded[0].images[np.resize(random.permutation(len(loaded[0].images)), lent)]
            figures = torch.cat([with_detail_of(runtime.pixels(lenders), images[:lent]), images[lent:]])
            batches.append(batch(figures, labels, replayed, restyled=False))
            continue
        batches.append(batch(images, labels, replayed, restyled=False))
        style = task.style if replayed else task.previous_style
        if style is not None and recipe.replay.style_weight and recipe.replay.styled_share:
            each = (recipe.replay if replayed else recipe.train).images_per_person
            count = each * max(2, round(recipe.replay.styled_share * len(labels) / each))
            batches.append(batch(style.restyle(images[:count]), labels[:count], replayed, restyled=True))
    return batches
