"""An embedder with a classifier over one update's people. It exists only while that update runs."""

from dataclasses import asdict

from torch import nn

from reidloop_engine.networks import tensor_file
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.recipes.schema import NetworkRecipe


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
