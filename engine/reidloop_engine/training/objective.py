"""The loss of one training step, over its four batches."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from reidloop_engine.networks.classifier import Identifier
from reidloop_engine.networks.embedder import Embedder, Features
from reidloop_engine.recipes.schema import Recipe, ReplayRecipe, TrainRecipe
from reidloop_engine.runtime import Runtime
from reidloop_engine.training import losses
from reidloop_engine.training.regularisers import Regularisers


@dataclass(frozen=True)
class Batch:
    pixels: torch.Tensor
    labels: torch.Tensor
    replayed: bool
    restyled: bool = False
    patches: torch.Tensor | None = None  # those that each image keeps, where some are dropped


def overall_loss(
    batches: Sequence[Batch], identity: Sequence[torch.Tensor], replay: ReplayRecipe
) -> torch.Tensor:
    """Eq. 14: L(B) + gamma L(B') + lambda (L(M) + gamma L(M'))."""
    weighted = [
        (replay.weight if batch.replayed else 1)
        * (replay.style_weight if batch.restyled else 1)
        * loss.mean()
        for batch, loss in zip(batches, identity, strict=True)
    ]
    return torch.stack(weighted).sum()


def identity_loss(
    features: Features,
    logits: torch.Tensor,
    labels: torch.Tensor,
    train: TrainRecipe,
    metric_weight: float = 1.0,
) -> torch.Tensor:
    """The L of Eq. 14, for each image."""
    if train.metric_loss == "triplet":
        metric = losses.triplet_loss(features.pooled, labels)
    else:
        metric = losses.contrastive_loss(features.embedding, labels)
    return losses.classification_loss(logits, labels, train.label_smoothing) + metric_weight * metric


def branches_loss(
    model: Identifier,
    features: Features,
    labels: torch.Tensor,
    train: TrainRecipe,
    regularisers: Regularisers | None,
) -> torch.Tensor:
    """L over the embedding's branches. Each one's classifier is its own columns of the model's."""
    terms = []
    for number, branch in enumerate(model.embedder.backbone.branches):
        part = Features(*(whole[:, branch.columns] for whole in features))
        weights = model.classifier.weight[:, branch.columns]
        logits, targets = (
            regularisers.logits(number, part.embedding, weights, labels)
            if regularisers
            else (part.embedding @ weights.T, labels)
        )
        terms.append(branch.weight * identity_loss(part, logits, targets, train, branch.metric_weight))
    return torch.stack(terms).sum(0) + (
        regularisers.centre_loss(features.pooled, labels) if regularisers else 0
    )


def distillation_loss(
    teacher: Embedder, batch: Batch, embedding: torch.Tensor, replay: ReplayRecipe, runtime: Runtime
) -> torch.Tensor | float:
    """How far a batch's embeddings have moved from the previous model's."""
    direction = replay.feature_distillation if batch.replayed else replay.compatibility
    affinity = 0 if batch.replayed else replay.affinity_distillation
    if batch.restyled or not (direction or affinity):
        return 0.0
    with torch.no_grad(), runtime.autocast():
        previous = teacher(batch.pixels, batch.patches).embedding
    moved = direction * losses.feature_distillation(embedding, previous)
    return moved + affinity * losses.affinity_distillation(embedding, previous)


def pass_loss(
    model: Identifier,
    teacher: Embedder | None,
    batches: Sequence[Batch],
    recipe: Recipe,
    runtime: Runtime,
    regularisers: Regularisers | None = None,
) -> torch.Tensor:
    """The terms of the batches that share one forward pass."""
    sizes = [len(batch.labels) for batch in batches]
    patches = [batch.patches for batch in batches if batch.patches is not None]
    with runtime.autocast():
        pixels = torch.cat([batch.pixels for batch in batches])
        features = model.embedder(pixels, torch.cat(patches) if patches else None)
    per_batch = list(map(Features, features.pooled.split(sizes), features.embedding.split(sizes)))
    for batch, own in zip(batches, per_batch, strict=True):
        if regularisers and not batch.restyled:
            regularisers.observe(own, batch.labels)
    labels = torch.cat([batch.labels for batch in batches])
    identity = branches_loss(model, features, labels, recipe.train, regularisers)
    loss = overall_loss(batches, identity.split(sizes), recipe.replay)
    if teacher is not None:
        for batch, own in zip(batches, per_batch, strict=True):
            loss = loss + distillation_loss(teacher, batch, own.embedding, recipe.replay, runtime)
    return loss
