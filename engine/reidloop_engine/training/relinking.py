"""Training on a site of tracks: link, learn from the links, and link again with the better model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from reidloop_engine.linking.similarity import discount_variation, mean_vectors
from reidloop_engine.linking.site import Links, link_site, passages_of, spread
from reidloop_engine.networks import tensor_file
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.runtime import Runtime
from reidloop_engine.search import Vectors, unit_rows
from reidloop_engine.training.objective import Regularisers
from reidloop_engine.training.schedule import checkpoint_steps, linking_steps
from reidloop_engine.training.task import Task
from reidloop_engine.training.trainer import Trainer, pooled_features, sample_people, set_neck, set_rows

KEPT_OF_EARLIER_VECTORS = 0.5  # each round sees other crops of a track


class RelinkingTrainer(Trainer):
    """`task` has the people of the latest linking, and `site` the tracks as they came."""

    def __init__(self, task: Task, start: Embedder, steps: int, runtime: Runtime, *, first: bool) -> None:
        self.site, self.passages = task, passages_of(task.images)
        self.rounds = linking_steps(task.recipe, steps, len(self.passages))
        self.vectors: Vectors = np.zeros((len(self.passages), start.dimension), np.float32)
        self.links = Links({self.passages[0].key: "anyone"})  # until the first linking
        super().__init__(self._task(self.links), start, steps, runtime, first=first)

    @property
    def at_checkpoint(self) -> bool:
        """All lie in the last round, since condensation needs classifiers of the same people."""
        last = self.rounds[-1]
        return self.step - last in checkpoint_steps(self.steps - last, self.task.recipe.memory.checkpoints)

    def _stretches(self) -> Iterator[range]:
        for number, end in enumerate([*self.rounds[1:], self.steps]):
            if self.step == self.rounds[number]:
                self._relink(number)
            yield range(self.step, end)

    @torch.no_grad()
    def _relink(self, number: int) -> None:
        recipe, embedder, images = self.site.recipe, self.model.embedder, self.site.images
        samples = [
            (row, index)
            for row, passage in enumerate(self.passages)
            for index in spread(passage.indices, recipe.link.images_per_track, number)
        ]
        pooled = pooled_features(embedder, ((images, index) for _, index in samples), self.runtime)
        tensor_file.require_finite(pooled)
        if number == 0 and self.previous is None:
            set_neck(embedder, pooled)
        crops, rows = unit_rows(embedder.neck(pooled).cpu().numpy()), np.array([row for row, _ in samples])
        seen = mean_vectors(crops, rows)
        self.vectors = unit_rows(seen + KEPT_OF_EARLIER_VECTORS * self.vectors)
        vectors = discount_variation(self.vectors, crops - seen[rows])
        self._adopt(link_site(images, self.passages, vectors, self.site.answers, recipe.seed))

        centres, remembered = self.regularisers.centres, self.task.remembered_people
        if number == 0 and remembered:
            each = recipe.train.images_per_classifier_row
            set_rows(self.model, centres, *sample_people(embedder, remembered, each, self.runtime))
        label_of = {index: person.label for person in self.task.new_people for index in person.indices}
        labels = torch.tensor([label_of.get(index, -1) for _, index in samples], device=self.runtime.device)
        set_rows(self.model, centres, pooled[labels >= 0], labels[labels >= 0])

    @torch.no_grad()
    def _adopt(self, links: Links) -> None:
        """A classifier for the new people, in which remembered people keep their rows."""
        task, old, old_centres = self._task(links), self.model.classifier.weight, self.regularisers.centres
        before, after = ([person.label for person in one.remembered_people] for one in (self.task, task))
        rows = nn.Parameter(old.new_zeros(task.classes, old.shape[1]))
        rows[after] = old[before]
        self.model.classifier.weight, self.model.classifier.out_features = rows, task.classes
        if "momentum_buffer" in self.optimizer.state.pop(old, {}):
            # Fused SGD needs momentum for all of a group's weights, or for none.
            self.optimizer.state[rows]["momentum_buffer"] = torch.zeros_like(rows)
        for group in self.optimizer.param_groups:
            group["params"] = [rows if weight is old else weight for weight in group["params"]]
        self.regularisers = Regularisers(task, self.model.embedder).to(self.runtime.device)
        if old_centres is not None and self.regularisers.centres is not None:
            self.regularisers.centres[after] = old_centres[before]
        self.task, self.links = task, links

    def _task(self, links: Links) -> Task:
        return replace(self.site, images=links.apply(self.site.images))

    def _state(self) -> tensor_file.Tensors:
        assert self.links
        links = torch.frombuffer(bytearray(self.links.to_bytes()), dtype=torch.uint8)
        return super()._state() | {"links": links, "vectors": torch.from_numpy(self.vectors)}

    def _load(self, tensors: tensor_file.Tensors) -> None:
        self._adopt(Links.from_bytes(tensors["links"].numpy().tobytes()))
        self.vectors = tensors["vectors"].numpy()
        super()._load(tensors)
