"""A whole update in one process, for notebooks and experiments. The service runs the same parts as stages."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from reidloop_engine.audit.auditor import audit_memory
from reidloop_engine.audit.report import Audit
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.errors import RecipeError
from reidloop_engine.memory.building import build_memory
from reidloop_engine.memory.dynamic import Difficulty, set_probe_aside
from reidloop_engine.memory.memory import MemoryImage, as_image_set
from reidloop_engine.networks.classifier import Identifier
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
    difficulties: Mapping[str, Difficulty] = field(default_factory=dict)
    audits: Mapping[str, Audit] = field(default_factory=dict)


class Trained(NamedTuple):
    embedder: Embedder
    checkpoints: list[Identifier]
    steps: int


def train(task: Task, previous: Embedder | None = None, pretrained: Pretrained | None = None) -> Trained:
    """From the `previous` model, or else from the pretrained backbone."""
    recipe, first = task.recipe, previous is None
    if previous and previous.network != recipe.network:
        raise RecipeError(f"The recipe has {recipe.network}, but the model is {previous.network}.")
    runtime = Runtime.detect(recipe.train.precision)
    start = previous or Embedder.from_pretrained(recipe.network, pretrained or Pretrained())
    steps = training_steps(recipe.train, len(task.images), first=first, device=runtime.device.type)
    trainer = Trainer(task, start, steps, runtime, first=first)
    checkpoints = [copy.deepcopy(trainer.model) for _ in trainer.run() if trainer.at_checkpoint]
    return Trained(trainer.result(), checkpoints, steps)


def learn_site(
    domain: str,
    images: ImageSet,
    recipe: Recipe,
    before: Learned | None = None,
    pretrained: Pretrained | None = None,
) -> Learned:
    if recipe.train.multi_source:
        raise RecipeError("train.multi_source takes all sites at once: call train(multi_source_task(...)).")
    pretrained = pretrained or Pretrained()
    runtime = Runtime.detect(recipe.train.precision)
    memories, difficulties, audits = (
        (before.memories, before.difficulties, before.audits) if before else ({}, {}, {})
    )

    style = train_style(images, recipe, style_steps(recipe.style, runtime.device.type), pretrained, runtime)
    replayed = {name: as_image_set(memory) for name, memory in memories.items()}
    task = Task(
        recipe, domain, set_probe_aside(images, recipe)[0], style, replayed, before.style if before else None
    )
    embedder, checkpoints, _ = train(task, before.embedder if before else None, pretrained)

    others = {name: difficulty for name, difficulty in difficulties.items() if name != domain}
    earlier, ceiling = memories.get(domain, []), audits[domain].ceiling if domain in audits else None
    built = build_memory(images, checkpoints, recipe, runtime, earlier, ceiling, others.values())
    return Learned(
        embedder,
        {**memories, domain: built.images},
        style,
        others | ({domain: built.difficulty} if built.difficulty else {}),
        {**audits, domain: audit_memory(images, built, embedder, recipe, pretrained, runtime)},
    )
