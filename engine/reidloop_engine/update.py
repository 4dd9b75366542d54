"""A whole update in one process, for notebooks and experiments. The service runs the same parts as stages."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.errors import RecipeError
from reidloop_engine.memory.condense import Condenser
from reidloop_engine.memory.memory import MemoryImage, as_image_set, choose_people, merge
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.schema import Recipe
from reidloop_engine.runtime import Runtime
from reidloop_engine.style.network import StyleModel
from reidloop_engine.style.training import train_style
from reidloop_engine.training.schedule import style_steps, training_steps
from reidloop_engine.training.task import Task
from reidloop_engine.training.trainer import Trainer


@dataclass(frozen=True)
class Learned:
    """All that is carried from one update to the next."""

    embedder: Embedder
    memories: Mapping[str, list[MemoryImage]]
    style: StyleModel


def learn_site(
    domain: str,
    images: ImageSet,
    recipe: Recipe,
    before: Learned | None = None,
    pretrained: Pretrained | None = None,
) -> Learned:
    if before and before.embedder.network != recipe.network:
        raise RecipeError(f"The recipe has {recipe.network}, but the model is {before.embedder.network}.")
    pretrained = pretrained or Pretrained()
    runtime = Runtime.detect(recipe.train.precision)
    device = runtime.device.type
    memories = before.memories if before else {}

    style = train_style(images, recipe, style_steps(recipe.style, device), pretrained, runtime)
    replayed = {name: as_image_set(memory) for name, memory in memories.items()}
    task = Task(recipe, domain, images, style, replayed, before.style if before else None)
    start = before.embedder if before else Embedder.from_pretrained(recipe.network, pretrained)
    steps = training_steps(recipe.train, len(images), first=not before, device=device)
    trainer = Trainer(task, start, steps, runtime, first=not before)
    checkpoints = [copy.deepcopy(trainer.model) for _ in trainer.run() if trainer.at_checkpoint]

    earlier = memories.get(domain, [])
    people = choose_people(images, recipe.memory.people, earlier, recipe.seed)
    condensed = Condenser(images, checkpoints, recipe, runtime).run(people)
    memory = merge([image for batch in condensed for image in batch.images], earlier, recipe.memory.people)
    return Learned(trainer.result(), {**memories, domain: memory}, style)
