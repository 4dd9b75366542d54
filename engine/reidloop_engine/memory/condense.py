"""Condensation (Pr2R, Algorithm 1, lines 1 to 5): optimising a few images to teach what many did."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from reidloop_engine import pixels
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.data.images import decode
from reidloop_engine.data.masking import mask_face
from reidloop_engine.memory.matching import Group, Response, gradient_distance, matched_layers, respond
from reidloop_engine.memory.memory import MemoryImage
from reidloop_engine.memory.start import kmeans_start
from reidloop_engine.networks.classifier import Identifier
from reidloop_engine.networks.dinov2 import use_plain_attention
from reidloop_engine.networks.inference import embed
from reidloop_engine.networks.tensor_file import require_finite
from reidloop_engine.recipes.schema import MemoryRecipe, Recipe
from reidloop_engine.runtime import Runtime
from reidloop_engine.training.losses import triplet_loss

MAX_CLUSTERED_IMAGES = 32


@dataclass(frozen=True)
class Condensed:
    """One batch of people."""

    images: list[MemoryImage]
    pixel_change: float  # mean grey levels between the stored images and their starts
    distance_before: float  # D at the last checkpoint, for a person on average
    distance_after: float  # the same for the images as they are stored


def sample_loss(
    response: Response, real: list[torch.Tensor], group: Group, memory: MemoryRecipe
) -> torch.Tensor:
    """Eq. 11, summed over people, so that a person's step does not depend on the size of the batch."""
    identity = response.classification + triplet_loss(response.features.pooled, group.labels)
    per_person = torch.stack([own.mean() for own in identity.split(group.counts)])
    distance = gradient_distance(response.gradients, real)
    return (memory.matching_weight * distance + memory.identity_weight * per_person).sum()


class Condenser:
    def __init__(
        self, images: ImageSet, checkpoints: Sequence[Identifier], recipe: Recipe, runtime: Runtime
    ) -> None:
        """`checkpoints` come from training on `images`, earliest first."""
        self.images, self.recipe, self.runtime = images, recipe, runtime
        self.models = [runtime.place(model).eval().requires_grad_(False) for model in checkpoints]
        self.layers = [matched_layers(model, recipe.memory.matched_blocks) for model in self.models]
        for model, layers in zip(self.models, self.layers, strict=True):
            use_plain_attention(model)
            for layer in layers:
                layer.weight.requires_grad_(True)
        self.labels = {person: label for label, person in enumerate(images.by_person)}

    def run(self, people: Sequence[str]) -> Iterator[Condensed]:
        batches = -(-len(people) // self.recipe.memory.people_per_batch)
        for indices in np.array_split(np.arange(len(people)), batches):
            yield self._condense([people[index] for index in indices])

    def _condense(self, people: list[str]) -> Condensed:
        memory = self.recipe.memory
        drawn = [self._draw(person) for person in people]
        real = self._group(people, [own[: memory.real_images_per_person] for own in drawn])
        start = self._group(people, [self._starts(own[:MAX_CLUSTERED_IMAGES]) for own in drawn])
        targets = [self._respond(checkpoint, real).gradients for checkpoint in range(len(self.models))]

        # The optimiser lives as long as this batch, so momentum stays with each person's own pixels.
        normalize = self.models[0].embedder.normalize
        synthetic = normalize(start.pixels).requires_grad_()
        optimizer = (
            torch.optim.SGD([synthetic], memory.learning_rate, momentum=0.9)
            if memory.optimizer == "sgd"
            else torch.optim.Adam([synthetic], memory.learning_rate)
        )
        for _ in range(memory.epochs):
            for checkpoint, target in enumerate(targets):
                group = start._replace(pixels=normalize.undo(synthetic))
                loss = sample_loss(self._respond(checkpoint, group), target, group, memory)
                (synthetic.grad,) = torch.autograd.grad(loss, synthetic)
                optimizer.step()
                with torch.no_grad():
                    synthetic.copy_(normalize(normalize.undo(synthetic).clamp(0, 1)))
        require_finite(synthetic)

        stored = pixels.quantize(normalize.undo(synthetic))
        end = start._replace(pixels=self.runtime.pixels(stored))
        before, after = (
            gradient_distance(self._respond(-1, group).gradients, targets[-1]).mean().item()
            for group in (start, end)
        )
        owners = [person for person, count in zip(people, start.counts, strict=True) for _ in range(count)]
        images = [
            MemoryImage(owner, pixels.to_png(image)) for owner, image in zip(owners, stored, strict=True)
        ]
        return Condensed(images, 255 * (end.pixels - start.pixels).abs().mean().item(), before, after)

    def _respond(self, checkpoint: int, group: Group) -> Response:
        return respond(self.models[checkpoint], self.layers[checkpoint], group, self.runtime)

    def _draw(self, person: str) -> list[int]:
        random = np.random.default_rng([self.recipe.seed, 4, self.labels[person]])
        return [int(index) for index in random.permutation(self.images.by_person[person])]

    def _starts(self, indices: list[int]) -> list[int]:
        masked = (mask_face(decode(self.images.read(index))) for index in indices)
        features = embed(self.models[-1].embedder, masked, self.runtime)
        rows = kmeans_start(features, self.recipe.memory.images_per_person, self.recipe.seed)
        return [indices[row] for row in rows]

    def _group(self, people: list[str], indices: list[list[int]]) -> Group:
        # The real targets are masked as well as the starts, or matching could bring the face back.
        loaded = pixels.load(
            self.images, (i for own in indices for i in own), self.recipe.network, masked=True
        )
        labels = [self.labels[person] for person, own in zip(people, indices, strict=True) for _ in own]
        counts = [len(own) for own in indices]
        return Group(self.runtime.pixels(loaded), torch.tensor(labels, device=self.runtime.device), counts)
