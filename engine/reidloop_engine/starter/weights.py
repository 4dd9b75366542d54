"""The starter's weights: DINOv2's, plus a small difference that ships in the package."""

from dataclasses import asdict
from pathlib import Path

import torch

from reidloop_engine.networks import tensor_file
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.named import DEFAULT
from reidloop_engine.recipes.schema import NetworkRecipe

DIFFERENCE = Path(__file__).with_name("difference.safetensors")
KIND = "starter"
SIZE = {"height": DEFAULT.network.height, "width": DEFAULT.network.width}


def starter_fits(network: NetworkRecipe) -> bool:
    """Whether the network is the starter's, at any size of image."""
    return asdict(network) | SIZE == asdict(DEFAULT.network)


def load_starter(
    pretrained: Pretrained, network: NetworkRecipe = DEFAULT.network, difference: Path = DIFFERENCE
) -> Embedder:
    """The file holds the head's weights whole, and two thin factors for each matrix that was changed."""
    embedder = Embedder.from_pretrained(network, pretrained)
    tensors, _ = tensor_file.parse(KIND, difference.read_bytes())
    state = embedder.state_dict() | tensor_file.section(tensors, "whole.")
    for name, right in tensor_file.section(tensors, "right.").items():
        state[name] = torch.addmm(state[name], tensors[f"left.{name}"].float(), right.float())
    tensor_file.load_strictly(embedder, state, "the starter")
    return embedder


def first_weights(network: NetworkRecipe, pretrained: Pretrained) -> Embedder:
    """Return what a new lineage starts from: the starter if it fits, and otherwise the bare backbone."""
    if starter_fits(network):
        return load_starter(pretrained, network)
    return Embedder.from_pretrained(network, pretrained)
