"""What all backbones share: input normalisation, and the branches into which an embedding divides.

Normalisation is a layer so that it travels with the weights. Each branch has losses of its own.
"""

from typing import NamedTuple

import torch
from torch import nn

from reidloop_engine.recipes.backbones import IMAGENET_MEAN, IMAGENET_STD, Colour


class Normalize(nn.Module):
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, mean: Colour = IMAGENET_MEAN, std: Colour = IMAGENET_STD) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return (pixels - self.mean) / self.std

    def undo(self, normalized: torch.Tensor) -> torch.Tensor:
        return normalized * self.std + self.mean


class Branch(NamedTuple):
    columns: slice
    weight: float = 1.0  # of its losses, in the sum over branches
    metric_weight: float = 1.0  # of its metric loss, beside its cross-entropy
    dex_share: float = 1.0  # of the recipe's strength; 0 leaves the branch plain
