"""Condensation (Pr2R, Algorithm 1, lines 1 to 5): optimising a few images to teach what many did."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from reidloop_engine import pixels
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.memory.gradient_matching import (
    Group,
    Response,
    gradient_distance,
    matched_layers,
    respond,
    soft_gates,
)
from reidloop_engine.memory.memory import MemoryImage, divide_photographs
from reidloop_engine.memory.similarity import likeness_to_person
from reidloop_engine.memory.start import Start, make_starts
from reidloop_engine.networks.embedder import Identifier
from reidloop_engine.networks.inference import embed_pixels
from reidloop_engine.networks.tensor_file import require_finite
from reidloop_engine.networks.transformer import use_plain_attention
from reidloop_engine.recipes.schema import MemoryRecipe, Recipe
from reidloop_engine.runtime import Runtime, memory_limited_by
from reidloop_engine.training.augment import crop_and_flip
from reidloop_engine.training.losses import triplet_loss

MAX_CLUSTERED_IMAGES = 32
EPOCHS_BETWEEN_RATINGS = 5


@dataclass(frozen=True)
class Condensed:
    """One batch of people."""

    images: list[MemoryImage]
    pixel_change: float  # mean grey levels between the optimised images and their starts
    distance_before: float  # D at the last checkpoint, for a person on average; 0 where nothing is matched
    distance_after: float  # the same for the images in 8 bits, as they are stored
    sources: dict[str, list[int]] = field(default_factory=dict)  # the photographs in each person's images
    too_similar: int = 0  # images that were over the ceiling, and are not among `images`
    blurred: int = 0  # images that mixing alone did not bring under it


class Subject(NamedTuple):
    person: str
    indices: list[int]
    photographs: torch.Tensor
    embeddings: torch.Tensor  # by the last checkpoint
    starts: list[Start]


class Target(NamedTuple):
    """What one checkpoint makes of the real photographs."""

    gradients: list[torch.Tensor]
    embeddings: torch.Tensor | None  # for each synthetic image


class Rated(NamedTuple):
    """Images in 8 bits, and how the last checkpoint rates each person's."""

    group: Group
    loss: torch.Tensor
    distance: torch.Tensor

    def improved_by(self, other: "Rated", start: "Rated") -> "Rated":
        """Each person takes the images with the lower loss, unless their distance is above the start's."""
        wins = (other.loss < self.loss) & (other.distance <= start.distance)
        own = wins.repeat_interleave(torch.tensor(self.group.counts, device=wins.device))
        chosen = torch.where(own[:, None, None, None], other.group.pixels, self.group.pixels)
        loss, distance = (
            torch.where(wins, theirs, ours) for ours, theirs in zip(self[1:], other[1:], strict=True)
        )
        return Rated(self.group._replace(pixels=chosen), loss, distance)


def sample_loss(
    response: Response,
    real: list[torch.Tensor],
    group: Group,
    memory: MemoryRecipe,
    embeddings: torch.Tensor | None = None,
) -> torch.Tensor:
    """Eq. 11, summed over people, so that a person's step does not depend on the size of the batch."""
    return _losses(response, real, group, memory, embeddings)[0].sum()


def _losses(
    response: Response,
    real: list[torch.Tensor],
    group: Group,
    memory: MemoryRecipe,
    embeddings: torch.Tensor | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Eq. 11 and its D, for each person."""
    identity = response.classification + triplet_loss(response.features.pooled, group.labels)
    per_image = memory.identity_weight * identity
    if embeddings is not None:
        apart = 1 - functional.cosine_similarity(response.features.embedding, embeddings)
        per_image = per_image + memory.feature_weight * apart
    loss = torch.stack([own.mean() for own in per_image.split(group.counts)])
    distance = gradient_distance(response.gradients, real) if real else torch.zeros_like(loss)
    return loss + memory.matching_weight * distance, distance


class Condenser:
    def __init__(
        self, images: ImageSet, checkpoints: Sequence[Identifier], recipe: Recipe, runtime: Runtime
    ) -> None:
        """`checkpoints` come from training on `images`, earliest first."""
        self.images, self.recipe, self.memory, self.runtime = images, recipe, recipe.memory, runtime
        self.models = [runtime.place(model).eval().requires_grad_(False) for model in checkpoints]
        self.matches = bool(self.memory.matching_weight and self.memory.epochs)
        self.layers = [
            matched_layers(model, self.memory.matched_blocks) if self.matches else [] for model in self.models
        ]
        for model, layers in zip(self.models, self.layers, strict=True):
            use_plain_attention(model)
            for layer in layers:
                layer.weight.requires_grad_(True)
        self.labels = {person: label for label, person in enumerate(images.by_person)}

    def run(self, people: Sequence[str]) -> Iterator[Condensed]:
        batches = -(-len(people) // self.memory.people_per_batch)
        for indices in np.array_split(np.arange(len(people)), batches):
            with memory_limited_by("memory.people_per_batch", "memory.matched_blocks"):
                condensed = self._condense([self._subject(people[index]) for index in indices])
            yield condensed

    def _condense(self, subjects: list[Subject]) -> Condensed:
        start = self._group(subjects, [torch.stack([s.pixels for s in one.starts]) for one in subjects])
        width = self.memory.gate_width
        targets = [self._target(checkpoint, subjects, width) for checkpoint in range(len(self.models))]
        true_target = self._target(len(self.models) - 1, subjects) if width else targets[-1]
        best = first = self._rate(start, start.pixels, true_target)
        for iterate in self._optimise(start, targets, subjects[0].indices[0]):
            best = best.improved_by(self._rate(start, iterate, true_target), first)
        end = best.group
        images, sources, blurred = [], {}, 0
        for subject, made in zip(subjects, end.pixels.split(end.counts), strict=True):
            if passed := self._under_the_ceiling(subject, made):
                images += [
                    MemoryImage(subject.person, pixels.to_png(pixels.quantize(made[n]))) for n in passed
                ]
                rows = {row for number in passed for row in subject.starts[number].sources}
                sources[subject.person] = [subject.indices[row] for row in sorted(rows)]
                blurred += sum(subject.starts[number].blurred for number in passed)
        change = 255 * (end.pixels - start.pixels).abs().mean().item()
        before, after = (rated.distance.mean().item() for rated in (first, best))
        return Condensed(images, change, before, after, sources, len(end.pixels) - len(images), blurred)

    def _optimise(self, start: Group, targets: list[Target], seed: int) -> Iterator[torch.Tensor]:
        """The images after every few epochs, and after the last."""
        # The optimiser lives as long as this batch, so momentum stays with each person's own pixels.
        memory, random = self.memory, np.random.default_rng([self.recipe.seed, 7, seed])
        normalize = self.models[0].embedder.normalize
        synthetic = normalize(start.pixels).requires_grad_()
        optimizer = (
            torch.optim.SGD([synthetic], memory.learning_rate, momentum=0.9)
            if memory.optimizer == "sgd"
            else torch.optim.Adam([synthetic], memory.learning_rate)
        )
        for epoch in range(1, memory.epochs + 1):
            for checkpoint, target in enumerate(targets):
                shown = normalize.undo(synthetic)
                group = start._replace(pixels=crop_and_flip(shown, random) if memory.jitter else shown)
                response = self._respond(checkpoint, group, memory.gate_width)
                loss = sample_loss(response, target.gradients, group, memory, target.embeddings)
                (synthetic.grad,) = torch.autograd.grad(loss, synthetic)
                optimizer.step()
                with torch.no_grad():
                    synthetic.copy_(normalize(normalize.undo(synthetic).clamp(0, 1)))
            if epoch % EPOCHS_BETWEEN_RATINGS == 0 or epoch == memory.epochs:
                require_finite(synthetic)
                yield normalize.undo(synthetic.detach())

    def _subject(self, person: str) -> Subject:
        usable = divide_photographs(self.images, person, self.recipe.seed).usable
        indices = usable[: max(MAX_CLUSTERED_IMAGES, self.memory.real_images_per_person)]
        photographs = self._load(indices)
        embeddings = self._embed(-1, photographs)
        starts = make_starts(photographs, embeddings.cpu().numpy(), self.memory, self.recipe.seed)
        return Subject(person, indices, photographs, embeddings, starts)

    def _target(self, checkpoint: int, subjects: list[Subject], gate_width: float = 0) -> Target:
        real = self._group(
            subjects, [one.photographs[: self.memory.real_images_per_person] for one in subjects]
        )
        gradients = self._respond(checkpoint, real, gate_width).gradients if self.matches else []
        if not (self.memory.feature_weight and self.memory.epochs):
            return Target(gradients, None)
        means, is_last = [], checkpoint == len(self.models) - 1
        for one in subjects:
            embeddings = one.embeddings if is_last else self._embed(checkpoint, one.photographs)
            means += [embeddings[start.stands_for].mean(0) for start in one.starts]
        return Target(gradients, torch.stack(means))

    def _under_the_ceiling(self, subject: Subject, made: torch.Tensor) -> list[int]:
        """An image's start must pass too, so that the optimiser's noise is never what lets it through."""
        if self.memory.max_similarity is None:
            return list(range(len(made)))
        both = torch.cat([made, torch.stack([start.pixels for start in subject.starts])])
        scores = (
            likeness_to_person(both, self.images, subject.person, self.recipe).view(2, -1).amax(0).tolist()
        )
        return [number for number, score in enumerate(scores) if score <= self.memory.max_similarity]

    def _rate(self, start: Group, images: torch.Tensor, target: Target) -> Rated:
        group = start._replace(pixels=self.runtime.pixels(pixels.quantize(images)))
        figures = _losses(self._respond(-1, group), target.gradients, group, self.memory, target.embeddings)
        return Rated(group, *(figure.detach() for figure in figures))

    def _respond(self, checkpoint: int, group: Group, gate_width: float = 0) -> Response:
        model, layers = self.models[checkpoint], self.layers[checkpoint]
        with soft_gates(model, gate_width):
            return respond(model, layers, group, self.runtime, self.recipe.train.logit_scale)

    def _embed(self, checkpoint: int, photographs: torch.Tensor) -> torch.Tensor:
        return embed_pixels(self.models[checkpoint].embedder, photographs, self.runtime)

    def _load(self, indices: list[int]) -> torch.Tensor:
        # The real targets are masked as well as the starts, or matching could bring the face back.
        return self.runtime.pixels(pixels.load(self.images, indices, self.recipe.network, self.memory.masked))

    def _group(self, subjects: list[Subject], images: list[torch.Tensor]) -> Group:
        labels = [self.labels[one.person] for one, own in zip(subjects, images, strict=True) for _ in own]
        counts = [len(own) for own in images]
        return Group(torch.cat(images), torch.tensor(labels, device=self.runtime.device), counts)
