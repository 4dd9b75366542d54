"""A recipe's way through a stream of sites, as cached stages. The engine decides what each does."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from pydantic import TypeAdapter

from benchmarks.cache import ATTEMPT, Stage
from benchmarks.sites import Sites
from reidloop_engine.audit.report import Audit
from reidloop_engine.data.image_set import Label
from reidloop_engine.evaluation.evaluate import embed_set, evaluate, score_set
from reidloop_engine.evaluation.metrics import Scores
from reidloop_engine.linking.site import Links
from reidloop_engine.memory.building import BuiltMemory, Difficulty
from reidloop_engine.memory.memory import MemoryImage, as_image_set
from reidloop_engine.networks.embedder import Identifier
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.schema import Recipe, assign
from reidloop_engine.runtime import Runtime
from reidloop_engine.search import Vectors
from reidloop_engine.search.maps import MapPair
from reidloop_engine.steps import Update, training_needs
from reidloop_engine.style.network import StyleModel
from reidloop_engine.training.batches import draw_batches
from reidloop_engine.training.start import start_training
from reidloop_engine.training.task import Task, multi_source_task
from reidloop_engine.training.trainer import Trainer
from reidloop_engine.update import Trained

Value = TypeVar("Value")


class Model(NamedTuple):
    trained: Trained
    images: int  # that training processed, replayed and restyled ones included
    links: Links | None = None


def override(recipe: Recipe, assignments: Sequence[str]) -> Recipe:
    """The services' own would load every server's client, which a borrowed GPU's machine does not have."""
    return TypeAdapter(Recipe).validate_python(assign(asdict(recipe), assignments))


def train_or_resume(trainer: Trainer) -> Trained:
    """Inside a stage: it goes on from the state that a stopped attempt left."""
    attempt = ATTEMPT.get()
    checkpoints: list[Identifier] = []
    if attempt.state:
        saved, checkpoints = attempt.state
        trainer.restore(saved)
    for _ in trainer.run():
        if trainer.at_checkpoint:
            checkpoints.append(copy.deepcopy(trainer.model))
        attempt.save_if_due(lambda: (trainer.save(), checkpoints))
    return Trained(trainer.result(), checkpoints, trainer.steps)


@dataclass(frozen=True)
class Stream:
    """Updates are numbered from 0."""

    sites: Sites
    order: Sequence[str]
    recipe: Recipe
    pretrained: Pretrained
    trunk: tuple["Stream", int] | None = None  # whose models it takes for the updates before that one
    # Each update depends on all earlier ones, so describing them anew would take exponential time.
    _models: dict[int, Stage[Model]] = field(default_factory=dict, init=False, repr=False)
    _built: dict[int, Stage[BuiltMemory]] = field(default_factory=dict, init=False, repr=False)

    @property
    def runtime(self) -> Runtime:
        return Runtime.detect(self.recipe.train.precision)

    def changed(self, *changes: str) -> "Stream":
        return replace(self, recipe=override(self.recipe, list(changes)))

    def branch(self, update: int, recipe: Recipe) -> "Stream":
        """From this update on, another recipe trains. It also makes the earlier memories anew."""
        return replace(self, recipe=recipe, trunk=(self, update))

    def update(self, number: int) -> Update:
        past = {site: Cached(self, last) for site, last in self._last_updates(number).items()}
        images = self.sites.open(self._pack(number))
        return Update(self.order[number], images, self.recipe, past, self.pretrained)

    def style(self, update: int) -> Stage[StyleModel | None]:
        settings = (self._pack(update), self.recipe.style, bool(self.recipe.replay.style_weight))
        return self._stage("style", settings, lambda: self.update(update).learn_style())

    def model(self, update: int) -> Stage[Model]:
        if self.trunk and update < self.trunk[1]:
            return self.trunk[0].model(update)
        if update in self._models:
            return self._models[update]
        last = self._last_updates(update)
        needs = training_needs(self.recipe, self.order[update], list(last))
        inputs: list[Stage[Any]] = [self.model(update - 1)] if update else []
        inputs += (self.memory(last[site]) for site in needs.memories)
        inputs += [self.style(last[needs.style]), self.style(update)] if needs.style else []

        def compute(*values: Any, recipe: Recipe = self.recipe) -> Model:
            parent = values[0].trained.embedder if update else None
            one = replace(self.update(update), recipe=recipe)
            trainer = one.trainer(parent, values[-1] if needs.style else None)
            trained = train_or_resume(trainer)
            return self._model(trainer.task, trained)._replace(links=trainer.links)

        replay = self.recipe.replay
        settings: tuple[object, ...] = (
            self._pack(update),
            self._training,
            replay if update else (replay.previous_weights_share, replay.enough_images),
        )
        if self.sites.open(self._pack(update)).tracks:
            settings += (self.recipe.link,)
        return self._models.setdefault(update, self._stage("train", settings, compute, *inputs))

    def reseeded(self, update: int, seed: int) -> Stage[Model]:
        """The same update, from the same parent, memories and styles, with other random draws."""
        stage, recipe = self.model(update), replace(self.recipe, seed=seed)
        if recipe == self.recipe:
            return stage
        compute = partial(stage.compute, recipe=recipe)
        return replace(stage, settings=(stage.settings, seed), compute=compute)

    def joint_model(self) -> Stage[Model]:
        packs = [self._pack(update) for update in range(len(self.order))]

        def compute() -> Model:
            task = multi_source_task(self.recipe, [self.sites.open(pack) for pack in packs])
            return self._model(task, train_or_resume(start_training(task, None, self.pretrained)))

        return self._stage("train", (packs, self._training), compute)

    def model_from_memory(self) -> Stage[Model]:
        """Trained on nothing but the first site's memory, from the pretrained backbone."""

        def compute(built: BuiltMemory) -> Model:
            shape = self.recipe.train
            each = max(2, self.recipe.memory.images_per_person)
            people = shape.people_per_batch * shape.images_per_person // each
            recipe = replace(
                self.recipe, train=replace(shape, people_per_batch=people, images_per_person=each)
            )
            task = Task(recipe, self.order[0], as_image_set(built.images))
            return self._model(task, train_or_resume(start_training(task, None, self.pretrained)))

        return self._stage("train", "from the memory", compute, self.memory(0))

    def memory(self, update: int) -> Stage[BuiltMemory]:
        def compute(model: Model, *_: BuiltMemory) -> BuiltMemory:
            return replace(self.update(update), links=model.links).condense(model.trained.checkpoints)

        if update not in self._built:
            inputs: list[Stage[Any]] = [self.model(update), *self._memories(update)]
            self._built[update] = self._stage("condense", self.recipe.memory, compute, *inputs)
        return self._built[update]

    def audit(self, update: int) -> Stage[Audit]:
        def compute(model: Model, built: BuiltMemory) -> Audit:
            pack = self.sites.ingested(self.order[update]).value().get("evaluation")
            one = replace(
                self.update(update), links=model.links, held_out=self.sites.open(pack) if pack else None
            )
            return one.audit(built, model.trained.embedder)

        return self._stage("audit", self.recipe.style, compute, self.model(update), self.memory(update))

    def maps(self, update: int) -> Stage[MapPair]:
        """From the model before this update, and back."""

        def compute(old: Model, new: Model, *_: BuiltMemory) -> MapPair:
            return self.update(update).fit_maps(old.trained.embedder, new.trained.embedder)

        models = self.model(update - 1), self.model(update)
        return self._stage("maps", None, compute, *models, *self._memories(update))

    def vectors(self, model: Stage[Model], site: str) -> Stage[Vectors]:
        """Of the site's evaluation set."""
        pack = self.sites.pack(site, "evaluation")
        return self._stage(
            "evaluate",
            ("vectors", pack),
            lambda one: embed_set(one.trained.embedder, self.sites.open(pack), self.runtime),
            model,
        )

    def labels(self, site: str) -> Sequence[Label]:
        return self.sites.open(self.sites.pack(site, "evaluation")).labels

    def scores(self, model: Stage[Model], site: str) -> Stage[Scores]:
        return self._stage(
            "evaluate", "scores", partial(score_set, self.labels(site)), self.vectors(model, site)
        )

    def checkpoint_maps(self, model: Stage[Model], site: str) -> Stage[list[float]]:
        pack = self.sites.pack(site, "evaluation")

        def compute(one: Model) -> list[float]:
            images = self.sites.open(pack)
            return [evaluate(own.embedder, images, self.runtime).map for own in one.trained.checkpoints]

        return self._stage("evaluate", ("checkpoints", pack), compute, model)

    @property
    def _training(self) -> object:
        return self.recipe.train, self.recipe.dex, self.recipe.memory.checkpoints, self.recipe.memory.dynamic

    def _last_updates(self, before: int) -> dict[str, int]:
        last = {site: number for number, site in enumerate(self.order[:before])}
        return dict(sorted(last.items(), key=lambda item: item[1]))

    def _memories(self, before: int) -> list[Stage[BuiltMemory]]:
        return [self.memory(number) for number in self._last_updates(before).values()]

    def _pack(self, update: int) -> str:
        return self.sites.pack(self.order[update], "train")

    def _stage(
        self, name: str, settings: object, compute: Callable[..., Value], *inputs: Stage[Any]
    ) -> Stage[Value]:
        supplied = sorted(self.pretrained.folder.rglob("*.safetensors")) if self.pretrained.folder else []
        weights = [(str(file), file.stat().st_mtime) for file in supplied]
        common = (self.recipe.seed, self.recipe.network, self.runtime, *weights)
        return Stage(self.sites.cache, name, (common, settings), compute, inputs)

    def _model(self, task: Task, trained: Trained) -> Model:
        with torch.no_grad():
            batches = draw_batches(task, 0, self.runtime)
        return Model(trained, trained.steps * sum(len(batch.pixels) for batch in batches))


@dataclass(frozen=True)
class Cached:
    """What one update left of its site."""

    stream: Stream
    update: int

    @property
    def memory(self) -> Sequence[MemoryImage]:
        return self.stream.memory(self.update).value().images

    @property
    def style(self) -> StyleModel | None:
        return self.stream.style(self.update).value()

    @property
    def ceiling(self) -> float | None:
        return self.stream.recipe.memory.max_similarity

    @property
    def difficulty(self) -> Difficulty | None:
        return self.stream.memory(self.update).value().difficulty
