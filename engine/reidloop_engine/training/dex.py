"""DEX, DEXLite and ISDA: the cross-entropy over endless augmentations of a feature, in closed form."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from reidloop_engine.recipes.schema import DexRecipe
from reidloop_engine.runtime import to_device

# Covariances of features, kept online and without gradient.


class RunningCovariance(nn.Module):
    """One for each group: a domain for DEX, a class for ISDA."""

    count: torch.Tensor
    mean: torch.Tensor
    covariance: torch.Tensor  # [groups, D, D], or [groups, D] where it is diagonal

    def __init__(self, groups: int, dimension: int, diagonal: bool) -> None:
        super().__init__()
        self.diagonal = diagonal
        self.register_buffer("count", torch.zeros(groups, 1))
        self.register_buffer("mean", torch.zeros(groups, dimension))
        self.register_buffer("covariance", torch.zeros(groups, *[dimension] * (1 if diagonal else 2)))

    @torch.no_grad()
    def update(self, features: torch.Tensor, groups: torch.Tensor) -> None:
        """Sigma <- (1 - r) Sigma + r S + r (1 - r) delta delta', with r = m / (n + m)."""
        members = functional.one_hot(groups, len(self.count)).T.to(features.dtype)
        size = members.sum(1, keepdim=True)
        averaging = members / size.clamp(min=1)
        batch_mean = averaging @ features
        centred, delta = features - batch_mean[groups], batch_mean - self.mean
        self.count += size
        share = size / self.count.clamp(min=1)
        self.mean += share * delta
        if self.diagonal:
            spread, offset = averaging @ centred.square(), delta.square()
        else:
            spread, offset = (averaging[:, None] * centred.T) @ centred, delta[:, :, None] * delta[:, None]
            share = share[:, None]
        self.covariance.lerp_(spread + (1 - share) * offset, share)


def margin_variances(weights: torch.Tensor, labels: torch.Tensor, covariance: torch.Tensor) -> torch.Tensor:
    """(w_j - w_y)' Sigma (w_j - w_y) as [N, classes], from G = W Sigma W': G_jj - 2 G_jy + G_yy."""
    projected = weights @ covariance
    diagonal = (projected * weights).sum(1)
    return diagonal - 2 * projected[labels] @ weights.T + diagonal[labels, None]


def diagonal_margin_variances(
    weights: torch.Tensor, labels: torch.Tensor, variances: torch.Tensor
) -> torch.Tensor:
    """The same where each image has a diagonal covariance of its own, [N, D]."""
    own = variances * weights[labels]
    return variances @ weights.square().T - 2 * own @ weights.T + (own * weights[labels]).sum(1, keepdim=True)


def sample_classes(
    weights: torch.Tensor, labels: torch.Tensor, count: int, random: np.random.Generator
) -> tuple[torch.Tensor, torch.Tensor]:
    """DEXLite: `count` of the classifier's rows, the batch's own among them, and labels for those rows."""
    count = max(count, len(labels))
    if count >= len(weights):
        return weights, labels
    draws = to_device(random.random(len(weights), np.float32), weights.device)
    rows = draws.index_fill(0, labels, 2).topk(count).indices.sort().values
    return weights[rows], torch.searchsorted(rows, labels)


class Dex(nn.Module):
    """For one branch of the embedding."""

    group_of_class: torch.Tensor

    def __init__(self, recipe: DexRecipe, class_domains: Sequence[int], dimension: int) -> None:
        super().__init__()
        by_class = recipe.covariance == "class"
        groups = list(range(len(class_domains)) if by_class else class_domains)
        self.recipe = recipe
        self.register_buffer("group_of_class", torch.tensor(groups), persistent=False)
        self.running = RunningCovariance(max(groups) + 1, dimension, diagonal=by_class or recipe.diagonal)

    def observe(self, features: torch.Tensor, labels: torch.Tensor) -> None:
        self.running.update(features, self.group_of_class[labels])

    def logits(
        self,
        features: torch.Tensor,
        weights: torch.Tensor,
        labels: torch.Tensor,
        strength: float,
        random: np.random.Generator,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """z_j + (lambda / 2) (w_j - w_y)' Sigma (w_j - w_y), and the labels that go with these columns."""
        groups = self.group_of_class[labels]
        if self.recipe.sampled_classes:
            weights, labels = sample_classes(weights, labels, self.recipe.sampled_classes, random)
        logits = features @ weights.T
        if self.running.diagonal:
            variances = diagonal_margin_variances(weights, labels, self.running.covariance[groups])
            return logits + strength / 2 * variances, labels
        # A copy, since a step's next forward pass may update the covariances before this one's backward.
        for group, covariance in enumerate(self.running.covariance.clone()):
            variances = margin_variances(weights, labels, covariance)
            logits = logits + strength / 2 * (groups == group)[:, None] * variances
        return logits, labels
