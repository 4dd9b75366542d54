"""Identity and distillation losses. The identity losses give one value an image."""

import torch
from torch.nn import functional

TEMPERATURE = 0.1


def classification_loss(logits: torch.Tensor, labels: torch.Tensor, smoothing: float = 0.0) -> torch.Tensor:
    """Eq. 8."""
    return functional.cross_entropy(logits, labels, label_smoothing=smoothing, reduction="none")


def hardest_distances(features: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Eq. 9: to the farthest image of the same person, and to the nearest of another."""
    squares = features.square().sum(1)
    distances = (squares[:, None] + squares - 2 * features @ features.T).clamp(min=1e-12).sqrt()
    same = labels[:, None] == labels
    return distances.masked_fill(~same, 0).amax(1), distances.masked_fill(same, torch.inf).amin(1)


def triplet_loss(features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Eq. 10. It is zero where the batch holds no other person."""
    positive, negative = hardest_distances(features, labels)
    return functional.softplus(positive - negative)


def contrastive_loss(
    features: torch.Tensor, labels: torch.Tensor, temperature: float = TEMPERATURE
) -> torch.Tensor:
    """Supervised contrastive loss (Khosla et al., 2020). It is zero for an image with no positive."""
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    log_shares = _affinities(features, temperature).masked_fill(itself, -1e4).log_softmax(1)
    positives = (labels[:, None] == labels) & ~itself
    return -(log_shares * positives).sum(1) / positives.sum(1).clamp(min=1)


def feature_distillation(features: torch.Tensor, previous: torch.Tensor) -> torch.Tensor:
    return (1 - functional.cosine_similarity(features, previous)).mean()


def affinity_distillation(features: torch.Tensor, previous: torch.Tensor) -> torch.Tensor:
    """KL divergence from the previous model's affinities within the batch (DASK, Xu et al., 2025)."""
    ours, theirs = _affinities(features).log_softmax(1), _affinities(previous).log_softmax(1)
    return functional.kl_div(ours, theirs, reduction="batchmean", log_target=True)


def disagreement(features: torch.Tensor, previous: torch.Tensor) -> torch.Tensor:
    """One less the correlation between two models' similarities of the same pairs, for any networks."""
    pairs = torch.triu_indices(len(features), len(features), 1, device=features.device)
    ours, theirs = (_affinities(one)[*pairs] for one in (features, previous))
    return 1 - functional.cosine_similarity(ours - ours.mean(), theirs - theirs.mean(), 0)


def _affinities(features: torch.Tensor, temperature: float = TEMPERATURE) -> torch.Tensor:
    unit = functional.normalize(features)
    return unit @ unit.T / temperature
