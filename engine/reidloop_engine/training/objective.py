"""The loss of one training step, over its batches."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from reidloop_engine.networks.embedder import Embedder, Features, Identifier
from reidloop_engine.recipes.schema import NetworkRecipe, Recipe, ReplayRecipe, TrainRecipe
from reidloop_engine.runtime import Runtime
from reidloop_engine.training import losses
from reidloop_engine.training.dex import Dex
from reidloop_engine.training.task import Task

CENTRE_RATE = 0.5

# The parts of a step's loss, which add up to it. `replay` is the first three, on the memory's images.
TERMS = ("classification", "metric", "centre", "replay", "distillation")


# The losses that keep figures from step to step: DEX's covariances, and the centre loss's centres.


class Regularisers(nn.Module):
    centres: torch.Tensor | None

    def __init__(self, task: Task, embedder: Embedder) -> None:
        super().__init__()
        self.recipe, self.branches = task.recipe, embedder.backbone.branches
        self.dex = nn.ModuleDict(
            {
                str(number): Dex(
                    self.recipe.dex, task.class_domains, len(embedder.neck.weight[branch.columns])
                )
                for number, branch in enumerate(self.branches)
                if branch.dex_share and self.recipe.dex.covariance != "off"
            }
        )
        centres = torch.zeros(task.classes, embedder.dimension) if self.recipe.train.centre_weight else None
        self.register_buffer("centres", centres)
        self.begin_step(0, 1)

    def begin_step(self, step: int, steps: int) -> None:
        self.strength = self.recipe.dex.strength * step / max(1, steps - 1)
        self.random = np.random.default_rng([self.recipe.seed, 5, step])

    @torch.no_grad()
    def observe(self, features: Features, labels: torch.Tensor) -> None:
        for number, dex in self.dex.items():
            assert isinstance(dex, Dex)
            dex.observe(features.embedding[:, self.branches[int(number)].columns], labels)
        if self.centres is not None:
            counts = (labels[:, None] == labels).sum(1, keepdim=True)
            offsets = (features.pooled - self.centres[labels]) / (1 + counts)
            self.centres.index_add_(0, labels, offsets, alpha=CENTRE_RATE)

    def logits(
        self, branch: int, features: torch.Tensor, weights: torch.Tensor, labels: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        dex = dict(self.dex.items()).get(str(branch))
        if not isinstance(dex, Dex):
            return features @ weights.T, labels
        strength = self.strength * self.branches[branch].dex_share
        return dex.logits(features, weights, labels, strength, self.random)

    def centre_loss(self, pooled: torch.Tensor, labels: torch.Tensor) -> torch.Tensor | float:
        """Wen et al., 2016; weighted, for each image."""
        if self.centres is None:
            return 0.0
        return self.recipe.train.centre_weight * (pooled - self.centres[labels]).square().sum(1)


@dataclass(frozen=True)
class Batch:
    pixels: torch.Tensor
    labels: torch.Tensor  # empty for figures, which come last
    replayed: bool
    restyled: bool = False


def overall_loss(
    batches: Sequence[Batch], identity: Sequence[torch.Tensor], replay: ReplayRecipe
) -> torch.Tensor:
    """Eq. 14: L(B) + gamma L(B') + lambda (L(M) + gamma L(M'))."""
    weighted = [_weight(batch, replay) * loss.mean() for batch, loss in zip(batches, identity, strict=True)]
    return torch.stack(weighted).sum()


def _weight(batch: Batch, replay: ReplayRecipe) -> float:
    return (replay.weight if batch.replayed else 1) * (replay.style_weight if batch.restyled else 1)


def identity_losses(
    features: Features,
    logits: torch.Tensor,
    labels: torch.Tensor,
    train: TrainRecipe,
    metric_weight: float = 1.0,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The two parts of the L of Eq. 14, for each image."""
    if train.metric_loss == "triplet":
        metric = losses.triplet_loss(features.pooled, labels)
    else:
        metric = losses.contrastive_loss(features.embedding, labels)
    return losses.classification_loss(logits, labels, train.label_smoothing), metric_weight * metric


def branches_loss(
    model: Identifier,
    features: Features,
    labels: torch.Tensor,
    train: TrainRecipe,
    regularisers: Regularisers | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """L over the embedding's branches. Each one's classifier is its own columns of the model's.

    Beside it, only to be shown: a row for each of the first three TERMS.
    """
    terms, shown = [], torch.zeros(3, len(labels), device=labels.device)
    for number, branch in enumerate(model.embedder.backbone.branches):
        part = Features(*(whole[:, branch.columns] for whole in features))
        weights = train.logit_scale * model.classifier.weight[:, branch.columns]
        logits, targets = (
            regularisers.logits(number, part.embedding, weights, labels)
            if regularisers
            else (part.embedding @ weights.T, labels)
        )
        classification, metric = identity_losses(part, logits, targets, train, branch.metric_weight)
        terms.append(branch.weight * (classification + metric))
        shown[:2] += branch.weight * torch.stack([classification, metric]).detach()
    total = torch.stack(terms).sum(0)
    centre = regularisers.centre_loss(features.pooled, labels) if regularisers else 0
    with torch.no_grad():
        shown[2] += centre
    return total + centre, shown


def distillation_loss(
    teacher: Embedder, batch: Batch, embedding: torch.Tensor, replay: ReplayRecipe, runtime: Runtime
) -> torch.Tensor | float:
    """How far a batch's embeddings have moved from the previous model's."""
    direction = replay.feature_distillation if batch.replayed else 0
    affinity = 0 if batch.replayed else replay.affinity_distillation
    if batch.restyled or not (direction or affinity):
        return 0.0
    with torch.no_grad(), runtime.autocast():
        previous = teacher(batch.pixels).embedding
    moved = direction * losses.feature_distillation(embedding, previous)
    return moved + affinity * losses.affinity_distillation(embedding, previous)


def teaching_loss(
    teacher: Embedder, network: NetworkRecipe, batch: Batch, embedding: torch.Tensor, runtime: Runtime
) -> torch.Tensor:
    """For a new lineage. Another network's vectors do not compare, but how alike two images are does."""
    height, width = teacher.network.height, teacher.network.width
    with torch.no_grad(), runtime.autocast():
        taught = teacher(functional.interpolate(batch.pixels, (height, width), mode="bilinear")).embedding
    began_alike = vars(network) | {"height": height, "width": width} == vars(teacher.network)
    return (losses.feature_distillation if began_alike else losses.disagreement)(embedding, taught)


def pass_loss(
    model: Identifier,
    teacher: Embedder | None,
    batches: Sequence[Batch],
    recipe: Recipe,
    runtime: Runtime,
    regularisers: Regularisers | None = None,
    terms: torch.Tensor | None = None,
    *,
    is_new_lineage: bool = False,
) -> torch.Tensor:
    """The loss of the batches that share one forward pass. Its TERMS are added to `terms`."""
    sizes = [len(batch.pixels) for batch in batches]
    with runtime.autocast():
        features = model.embedder(torch.cat([batch.pixels for batch in batches]))
    per_batch = list(map(Features, features.pooled.split(sizes), features.embedding.split(sizes)))
    loss = torch.zeros((), device=runtime.device)
    if named := [batch for batch in batches if len(batch.labels)]:
        for batch, own in zip(named, per_batch, strict=False):
            if regularisers and not batch.restyled:
                regularisers.observe(own, batch.labels)
        loss = _identity_loss(model, features, named, recipe, regularisers, terms)
    if teacher is not None:
        for batch, own in zip(batches, per_batch, strict=True):
            if not is_new_lineage:
                moved = distillation_loss(teacher, batch, own.embedding, recipe.replay, runtime)
            elif len(batch.labels):
                continue
            else:
                moved = recipe.replay.feature_distillation * teaching_loss(
                    teacher, recipe.network, batch, own.embedding, runtime
                )
            loss = loss + moved
            if terms is not None:
                with torch.no_grad():
                    terms[4] += moved
    return loss


def _identity_loss(
    model: Identifier,
    features: Features,
    batches: Sequence[Batch],
    recipe: Recipe,
    regularisers: Regularisers | None,
    terms: torch.Tensor | None,
) -> torch.Tensor:
    labels, sizes = torch.cat([batch.labels for batch in batches]), [len(batch.labels) for batch in batches]
    features = Features(*(whole[: len(labels)] for whole in features))
    identity, shown = branches_loss(model, features, labels, recipe.train, regularisers)
    if terms is not None:
        with torch.no_grad():
            for batch, rows in zip(batches, shown.split(sizes, dim=1), strict=True):
                means = _weight(batch, recipe.replay) * rows.mean(1)
                if batch.replayed:
                    terms[3] += means.sum()
                else:
                    terms[:3] += means
    return overall_loss(batches, identity.split(sizes), recipe.replay)
