"""The network that a model version is, which holds nothing per person, and the classifier that trains it."""

from dataclasses import asdict
from typing import NamedTuple

import torch
from torch import nn

from reidloop_engine.networks import tensor_file
from reidloop_engine.networks.layers import Normalize
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.networks.resnet import Mgn, Pcb, ResNet
from reidloop_engine.networks.transformer import Transformer
from reidloop_engine.recipes.backbones import backbone_named
from reidloop_engine.recipes.schema import NetworkRecipe


class Features(NamedTuple):
    pooled: torch.Tensor  # before the BNNeck: what the triplet loss sees
    embedding: torch.Tensor  # after it: what the classifier and search see


def _backbone(network: NetworkRecipe) -> Transformer | ResNet:
    if network.is_transformer:
        return Transformer(network)
    return {"global": ResNet, "pcb": Pcb, "mgn": Mgn}[network.head](network.backbone, network.instance_norm)


class Embedder(nn.Module):
    def __init__(self, network: NetworkRecipe) -> None:
        super().__init__()
        self.network = network
        record = backbone_named(network.backbone)
        self.normalize = Normalize(record.mean, record.std)
        self.backbone = _backbone(network)
        self.dimension = self.backbone.dimension
        self.neck = nn.BatchNorm1d(self.dimension)
        self.neck.bias.requires_grad_(False)

    def forward(self, pixels: torch.Tensor) -> Features:
        """From RGB pixels [N, 3, H, W] between 0 and 1."""
        pooled = self.backbone(self.normalize(pixels))
        return Features(pooled, self.neck(pooled))

    @classmethod
    def from_pretrained(cls, network: NetworkRecipe, pretrained: Pretrained) -> "Embedder":
        with torch.random.fork_rng(devices=[]):  # a part head has layers that nobody pretrained
            torch.default_generator.manual_seed(0)
            embedder = cls(network)
        embedder.backbone.load_pretrained(pretrained.load(network.backbone))
        return embedder.eval()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Embedder":
        tensors, description = tensor_file.parse("model", data)
        embedder = cls(NetworkRecipe(**description["network"]))
        tensor_file.load_strictly(embedder, tensors, "the model")
        return embedder.eval()

    def arrays(self) -> tensor_file.Arrays:
        return {name: tensor.contiguous().numpy() for name, tensor in self.state_dict().items()}

    def to_bytes(self) -> bytes:
        record = backbone_named(self.network.backbone)
        preprocessing: dict[str, object] = {"colour": "RGB", "resize": "bicubic", "range": [0, 1]}
        preprocessing |= {"mean": list(record.mean), "std": list(record.std)}
        return tensor_file.dump(
            "model", self.state_dict(), network=asdict(self.network), preprocessing=preprocessing
        )


# An embedder with a classifier over one update's people. It exists only while that update runs.


class Identifier(nn.Module):
    def __init__(self, embedder: Embedder, classes: int) -> None:
        super().__init__()
        self.embedder = embedder
        self.classifier = nn.Linear(embedder.dimension, classes, bias=False)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Identifier":
        tensors, description = tensor_file.parse("checkpoint", data)
        model = cls(Embedder(NetworkRecipe(**description["network"])), description["classes"])
        tensor_file.load_strictly(model, tensors, "the checkpoint")
        return model.eval()

    def to_bytes(self) -> bytes:
        network, classes = asdict(self.embedder.network), self.classifier.out_features
        return tensor_file.dump("checkpoint", self.state_dict(), network=network, classes=classes)
