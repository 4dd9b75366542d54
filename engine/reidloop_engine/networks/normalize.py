"""Input normalisation, as a layer so that it travels with the weights."""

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
