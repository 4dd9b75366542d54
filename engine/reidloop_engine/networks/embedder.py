"""The network that a model version is. It holds nothing per person."""

from dataclasses import asdict
from typing import NamedTuple

import torch
from torch import nn

from reidloop_engine.networks import tensor_file
from reidloop_engine.networks.dinov2 import Dinov2
from reidloop_engine.networks.normalize import MEAN, STD, Normalize
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.networks.resnet import ResNet
from reidloop_engine.recipes.schema import NetworkRecipe


class Features(NamedTuple):
    pooled: torch.Tensor  # before the BNNeck: what the triplet loss sees
    embedding: torch.Tensor  # after it: what the classifier and search see


class Embedder(nn.Module):
    def __init__(self, network: NetworkRecipe) -> None:
        super().__init__()
        self.network = network
        self.normalize = Normalize()
        self.backbone = Dinov2(network) if network.is_transformer else ResNet(network.backbone)
        self.dimension = self.backbone.dimension
        self.neck = nn.BatchNorm1d(self.dimension)
        self.neck.bias.requires_grad_(False)

    def forward(self, pixels: torch.Tensor) -> Features:
        """From RGB pixels [N, 3, H, W] between 0 and 1."""
        pooled = self.backbone(self.normalize(pixels))
        return Features(pooled, self.neck(pooled))

    @classmethod
    def from_pretrained(cls, network: NetworkRecipe, pretrained: Pretrained) -> "Embedder":
        embedder = cls(network)
        embedder.backbone.load_pretrained(pretrained.load(network.backbone))
        return embedder.eval()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Embedder":
        tensors, description = tensor_file.parse("model", data)
        embedder = cls(NetworkRecipe(**description["network"]))
        tensor_file.load_strictly(embedder, tensors, "the model")
        return embedder.eval()

    def to_bytes(self) -> bytes:
        preprocessing = {"colour": "RGB", "resize": "bicubic", "range": [0, 1], "mean": MEAN, "std": STD}
        return tensor_file.dump(
            "model", self.state_dict(), network=asdict(self.network), preprocessing=preprocessing
        )
