"""Covariances of features, kept online and without gradient."""

import torch
from torch import nn
from torch.nn import functional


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
