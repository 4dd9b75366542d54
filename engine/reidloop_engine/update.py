"""A whole update in one process, for notebooks and experiments. The service runs the same steps as stages."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from reidloop_engine.audit.report import Audit
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.errors import RecipeError
from reidloop_engine.linking.site import Links
from reidloop_engine.memory.building import Difficulty
from reidloop_engine.memory.memory import MemoryImage
from reidloop_engine.networks.embedder import Embedder, Identifier
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.schema import Recipe
from reidloop_engine.steps import Update
from reidloop_engine.style.network import StyleModel
from reidloop_engine.training.start import start_training
from reidloop_engine.training.task import Task
from reidloop_engine.training.trainer import Trainer


@dataclass(frozen=True)
class Learned:
    """All that is carried from one update to the next. Sites are in the order they were last learned."""

    embedder: Embedder
    memories: Mapping[str, list[MemoryImage]]
    styles: Mapping[str, StyleModel]
    difficulties: Mapping[str, Difficulty] = field(default_factory=dict)
    audits: Mapping[str, Audit] = field(default_factory=dict)
    links: Links | None = None  # of the last site, if it had tracks that nobody named


class Trained(NamedTuple):
    embedder: Embedder
    checkpoints: list[Identifier]
    steps: int


class _Site(NamedTuple):
    memory: list[MemoryImage]
    style: StyleModel | None
    ceiling: float | None
    difficulty: Difficulty | None


def train(task: Task, previous: Embedder | None = None, pretrained: Pretrained | None = None) -> Trained:
    """From the `previous` model, or else from the pretrained backbone."""
    return run_to_the_end(start_training(task, previous, pretrained or Pretrained()))


def run_to_the_end(trainer: Trainer) -> Trained:
    checkpoints = [copy.deepcopy(trainer.model) for _ in trainer.run() if trainer.at_checkpoint]
    return Trained(trainer.result(), checkpoints, trainer.steps)


def learn_site(
    domain: str,
    images: ImageSet,
    recipe: Recipe,
    before: Learned | None = None,
    pretrained: Pretrained | None = None,
) -> Learned:
    if recipe.train.multi_source:
        raise RecipeError("train.multi_source takes all sites at once: call train(multi_source_task(...)).")
    past = _sites(before) if before else {}
    update = Update(domain, images, recipe, past, pretrained or Pretrained())
    style = update.learn_style()
    trainer = update.trainer(before.embedder if before else None, style)
    embedder, checkpoints, _ = run_to_the_end(trainer)
    update = replace(update, links=trainer.links)
    built = update.condense(checkpoints)
    audit = update.audit(built, embedder)

    sites = {name: site for name, site in past.items() if name != domain}
    sites[domain] = _Site(built.images, style, audit.ceiling, built.difficulty)
    return Learned(
        embedder,
        {name: site.memory for name, site in sites.items()},
        {name: site.style for name, site in sites.items() if site.style},
        {name: site.difficulty for name, site in sites.items() if site.difficulty},
        {**(before.audits if before else {}), domain: audit},
        update.links,
    )


def _sites(learned: Learned) -> dict[str, _Site]:
    return {
        name: _Site(
            memory,
            learned.styles.get(name),
            learned.audits[name].ceiling if name in learned.audits else None,
            learned.difficulties.get(name),
        )
        for name, memory in learned.memories.items()
    }
