"""The loss of one training step, over its four batches."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from reidloop_engine.networks.classifier import Identifier
from reidloop_engine.networks.embedder import Embedder, Features
from reidloop_engine.recipes.schema import Recipe, ReplayRecipe, TrainRecipe
from reidloop_engine.runtime import Runtime
from reidloop_engine.training import losses


@dataclass(frozen=True)
class Batch:
    pixels: torch.Tensor
    labels: torch.Tensor
    replayed: bool
    restyled: bool = False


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
    features: Features, logits: torch.Tensor, labels: torch.Tensor, train: TrainRecipe
) -> torch.Tensor:
    """The L of Eq. 14, for each image."""
    if train.metric_loss == "triplet":
        metric = losses.triplet_loss(features.pooled, labels)
    else:
        metric = losses.contrastive_loss(features.embedding, labels)
    return losses.classification_loss(logits, labels, train.label_smoothing) + metric


def pass_loss(
    model: Identifier, teacher: Embedder | None, batches: Sequence[Batch], recipe: Recipe, runtime: Runtime
) -> torch.Tensor:
    """The terms of the batches that share one forward pass."""
    sizes = [len(batch.labels) for batch in batches]
    with runtime.autocast():
        features = model.embedder(torch.cat([batch.pixels for batch in batches]))
    labels = torch.cat([batch.labels for batch in batches])
    identity = identity_loss(features, model.classifier(features.embedding), labels, recipe.train)
    loss = overall_loss(batches, identity.split(sizes), recipe.replay)
    for batch, embedding in zip(batches, features.embedding.split(sizes), strict=True):
        if batch.replayed:
            weight, distillation = recipe.replay.feature_distillation, losses.feature_distillation
        else:
            weight, distillation = recipe.replay.affinity_distillation, losses.affinity_distillation
        if teacher is not None and weight and not batch.restyled:
            with torch.no_grad(), runtime.autocast():
                previous = teacher(batch.pixels).embedding
            loss = loss + weight * distillation(embedding, previous)
    return loss
