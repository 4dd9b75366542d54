"""A recipe's way through a stream of sites, as cached stages. They are the parts of `learn_site`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch

from benchmarks.cache import Stage
from benchmarks.sites import Sites
from reidloop_engine.audit.auditor import audit_memory
from reidloop_engine.audit.report import Audit
from reidloop_engine.data.image_set import Label
from reidloop_engine.evaluation.evaluate import embed_set, score_set
from reidloop_engine.evaluation.metrics import Scores
from reidloop_engine.index import Vectors
from reidloop_engine.mapping.fitting import fit_maps, fitting_images
from reidloop_engine.mapping.maps import MapPair
from reidloop_engine.memory.building import BuiltMemory, build_memory
from reidloop_engine.memory.dynamic import set_probe_aside
from reidloop_engine.memory.memory import as_image_set
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.schema import Recipe
from reidloop_engine.runtime import Runtime
from reidloop_engine.style.network import StyleModel
from reidloop_engine.style.training import train_style
from reidloop_engine.training.batches import draw_batches
from reidloop_engine.training.schedule import style_steps
from reidloop_engine.training.task import Task, multi_source_task
from reidloop_engine.update import Trained, train

Value = TypeVar("Value")


class Model(NamedTuple):
    trained: Trained
    images: int  # that training processed, replayed and restyled ones included


@dataclass(frozen=True)
class Stream:
    """Updates are numbered from 0."""

    sites: Sites
    order: Sequence[str]
    recipe: Recipe
    pretrained: Pretrained

    @property
    def runtime(self) -> Runtime:
        return Runtime.detect(self.recipe.train.precision)

    def style(self, update: int) -> Stage[StyleModel]:
        recipe, pack = self.recipe, self._pack(update)
        steps = style_steps(recipe.style, self.runtime.device.type)
        return self._stage(
            "style",
            (pack, recipe.style),
            lambda: train_style(self.sites.open(pack), recipe, steps, self.pretrained, self.runtime),
        )

    def model(self, update: int) -> Stage[Model]:
        recipe = self.recipe
        replays, restyles = (bool(update and w) for w in (recipe.replay.weight, recipe.replay.style_weight))
        previous = [self.model(update - 1)] if update else []
        memories = [self.memory(earlier) for earlier in range(update) if replays]
        styles = [self.style(update), self.style(update - 1)] if restyles else []

        def compute(*inputs: Any) -> Model:
            parent = inputs[0].trained.embedder if update else None
            built = inputs[1 : 1 + len(memories)]
            replayed = {site: as_image_set(one.images) for site, one in zip(self.order, built, strict=False)}
            style, previous_style = inputs[-2:] if restyles else (None, None)
            images = set_probe_aside(self.sites.open(self._pack(update)), recipe)[0]
            task = Task(recipe, self.order[update], images, style, replayed, previous_style)
            return self._model(task, train(task, parent, self.pretrained))

        settings = (self._pack(update), self._training, recipe.replay if update else None)
        return self._stage("train", settings, compute, *previous, *memories, *styles)

    def joint_model(self) -> Stage[Model]:
        packs = [self._pack(update) for update in range(len(self.order))]

        def compute() -> Model:
            task = multi_source_task(self.recipe, [self.sites.open(pack) for pack in packs])
            return self._model(task, train(task, None, self.pretrained))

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
            return self._model(task, train(task, None, self.pretrained))

        return self._stage("train", "from the memory", compute, self.memory(0))

    def memory(self, update: int) -> Stage[BuiltMemory]:
        def compute(model: Model, *earlier: BuiltMemory) -> BuiltMemory:
            images, others = (
                self.sites.open(self._pack(update)),
                [one.difficulty for one in earlier if one.difficulty],
            )
            return build_memory(
                images, model.trained.checkpoints, self.recipe, self.runtime, other_sites=others
            )

        earlier = [self.memory(number) for number in range(update) if self.recipe.memory.dynamic]
        return self._stage("condense", self.recipe.memory, compute, self.model(update), *earlier)

    def audit(self, update: int) -> Stage[Audit]:
        def compute(model: Model, built: BuiltMemory) -> Audit:
            images = self.sites.open(self._pack(update))
            return audit_memory(
                images, built, model.trained.embedder, self.recipe, self.pretrained, self.runtime
            )

        return self._stage("audit", self.recipe.style, compute, self.model(update), self.memory(update))

    def maps(self, update: int) -> Stage[MapPair]:
        """From the model before this update, and back."""

        def compute(old: Model, new: Model, *memories: BuiltMemory) -> MapPair:
            site = self.sites.open(self._pack(update))
            images = fitting_images(site, [as_image_set(one.images) for one in memories])
            return fit_maps(old.trained.embedder, new.trained.embedder, images, self.runtime)

        inputs = self.model(update - 1), self.model(update), *map(self.memory, range(update))
        return self._stage("maps", None, compute, *inputs)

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

    @property
    def _training(self) -> object:
        return self.recipe.train, self.recipe.dex, self.recipe.memory.checkpoints, self.recipe.memory.dynamic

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
        return Model(trained, trained.steps * sum(len(batch.labels) for batch in batches))
