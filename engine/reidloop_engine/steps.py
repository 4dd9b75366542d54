"""The steps of an update, and every decision in them. Whoever calls them only stores and schedules."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol

from reidloop_engine.audit.attacks import weights_presence
from reidloop_engine.audit.auditor import audit_memory
from reidloop_engine.audit.report import Audit
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.data.listing import LabelReview
from reidloop_engine.drawing.people import drawn_strangers
from reidloop_engine.evaluation.mislabelling import review_budget, review_labels
from reidloop_engine.linking.site import Answers, Links
from reidloop_engine.memory.building import BuiltMemory, Difficulty, build_memory, set_probe_aside
from reidloop_engine.memory.memory import MemoryImage, as_image_set
from reidloop_engine.networks.embedder import Embedder, Identifier
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.schema import Recipe
from reidloop_engine.runtime import Runtime
from reidloop_engine.search.map_fitting import fit_maps, fitting_images
from reidloop_engine.search.maps import MapPair
from reidloop_engine.style.network import StyleModel
from reidloop_engine.style.training import train_style
from reidloop_engine.training.schedule import style_steps
from reidloop_engine.training.start import Schedule, plan_training, start_training
from reidloop_engine.training.task import Task, joined, with_rows_first
from reidloop_engine.training.trainer import Trainer

Progress = Callable[[float], None]
STRANGERS = 1000


class Remembered(Protocol):
    """A site that was learned before. A step reads only what it needs, so each part can be fetched late."""

    @property
    def memory(self) -> Sequence[MemoryImage]: ...
    @property
    def style(self) -> StyleModel | None: ...
    @property
    def ceiling(self) -> float | None: ...  # on similarity, under which the memory was made
    @property
    def difficulty(self) -> Difficulty | None: ...


class Needs(NamedTuple):
    """The earlier sites whose memory and whose style training reads."""

    memories: list[str]
    style: str | None


def training_needs(recipe: Recipe, domain: str, learned: Sequence[str]) -> Needs:
    """New images are restyled to look like the latest other site, since they have their own style already."""
    others = [site for site in learned if site != domain]
    style = (others or learned)[-1] if learned and recipe.replay.style_weight else None
    return Needs(list(learned) if recipe.replay.weight else [], style)


@dataclass(frozen=True)
class Update:
    domain: str
    images: ImageSet  # the site's whole training split
    recipe: Recipe
    past: Mapping[str, Remembered] = field(default_factory=dict)  # in the order they were last learned
    pretrained: Pretrained = field(default_factory=Pretrained)
    answers: Answers = field(default_factory=dict)  # an operator's, about earlier links of these tracks
    links: Links | None = None  # the trainer's last, for the steps that follow training
    together: Mapping[str, ImageSet] = field(default_factory=dict)  # other sites that it learns at once
    held_out: ImageSet | None = None  # the site's evaluation set, for the audit of the weights

    @property
    def runtime(self) -> Runtime:
        return Runtime.detect(self.recipe.train.precision)

    @property
    def style_steps(self) -> int:
        return (
            style_steps(self.recipe.style, self.runtime.device.type) if self.recipe.replay.style_weight else 0
        )

    def learn_style(self, progress: Progress = lambda _: None) -> StyleModel | None:
        """Returns None for a recipe that restyles nothing."""
        for name in self.recipe.pretrained_names:  # find a missing backbone now, and not after this work
            self.pretrained.find(name)
        if not (steps := self.style_steps):
            return None
        return train_style(self.images, self.recipe, steps, self.pretrained, self.runtime, progress)

    def plan(self, *, first: bool) -> Schedule:
        """Keep it with a run that may resume on another kind of machine."""
        train, sites = self.recipe.train, self._trained_on
        train = replace(train, max_cpu_steps=train.max_cpu_steps and train.max_cpu_steps * len(sites))
        return plan_training(replace(self.recipe, train=train), sum(map(len, sites.values())), first=first)

    def trainer(
        self,
        parent: Embedder | None,
        style: StyleModel | None,
        schedule: Schedule | None = None,
        *,
        fresh: bool = False,
        brought: bool = False,
    ) -> Trainer:
        """A `fresh` one starts from pretrained weights, and its `parent` only teaches it.

        A lineage that began with a `brought` model knows sites that left no memory here.
        """
        first = fresh or parent is None
        needs = training_needs(self.recipe, self.domain, list(self.past))
        memories = {site: as_image_set(self.past[site].memory) for site in needs.memories}
        rehearsed = None if needs.style is None else self.past[needs.style].style
        sites = self._trained_on
        task = Task(
            self.recipe, self.domain, sites[self.domain], style, memories, rehearsed, answers=self.answers
        )
        task = joined(task, sites) if self.together else task
        if first:
            task = replace(task, teacher=parent)
        elif brought or not any(memories.values()):
            task = replace(task, strangers=drawn_strangers([self.recipe.seed, 16], STRANGERS))
        return start_training(
            task, None if first else parent, self.pretrained, schedule or self.plan(first=first)
        )

    def by_site(self, checkpoints: Sequence[Identifier]) -> Iterator[tuple["Update", Sequence[Identifier]]]:
        """For the steps that follow training: each site as an update of its own, and this one's last."""
        if not self.together:
            yield self, checkpoints
            return
        trained_on = self._trained_on
        sources = list(joined(Task(self.recipe, self.domain, self.images), trained_on).sources)
        for number, (name, images) in enumerate(self._sites.items()):
            turned = [with_rows_first(one, sources.index(number)) for one in checkpoints]
            yield replace(self, domain=name, images=images, together={}, held_out=None), turned

    def fit_maps(self, parent: Embedder, model: Embedder, progress: Progress = lambda _: None) -> MapPair:
        memories = [as_image_set(site.memory) for site in self.past.values()]
        images = fitting_images(self.images, [*memories, *self.together.values()])
        return fit_maps(parent, model, images, Runtime.detect(), progress)

    def review_labels(self, checkpoints: Sequence[Identifier], steps: int) -> LabelReview | None:
        if not (self.images.paths and self.images.by_person):
            return None
        # Late in training, a network has learned wrong labels by heart.
        halfway = checkpoints[(len(checkpoints) - 1) // 2].embedder
        return review_labels(halfway, self.images, review_budget(self.recipe.train, steps), self.runtime)

    def condense(self, checkpoints: Sequence[Identifier], progress: Progress = lambda _: None) -> BuiltMemory:
        own = self.past.get(self.domain)
        earlier, ceiling = (own.memory, own.ceiling) if own else ((), None)
        rated = (site.difficulty for site in self.past.values() if site is not own)
        others = list(filter(None, rated)) if self.recipe.memory.dynamic else []
        recipe, runtime = self.recipe, self.runtime
        return build_memory(self._people, checkpoints, recipe, runtime, earlier, ceiling, others, progress)

    def audit(self, built: BuiltMemory, model: Embedder) -> Audit:
        audit = audit_memory(self._people, built, model, self.recipe, self.pretrained, self.runtime)
        if self.held_out is not None:
            trained = self._trained_on[self.domain]
            weights = weights_presence(trained, self.held_out, model, self.runtime, self.recipe.seed)
            audit = replace(audit, weights=weights)
        if linked := len(built.sources.keys() - self.images.by_person.keys()):
            note = f"{linked} people are model-labelled: the figures take each for one real person."
            return replace(audit, notes=[*audit.notes, note])
        return audit

    @property
    def _people(self) -> ImageSet:
        return self.links.for_the_memory(self.images) if self.links else self.images

    @property
    def _sites(self) -> dict[str, ImageSet]:
        return {**self.together, self.domain: self.images}

    @cached_property
    def _trained_on(self) -> dict[str, ImageSet]:
        return {name: set_probe_aside(images, self.recipe)[0] for name, images in self._sites.items()}
