"""Gradient matching (Pr2R, Eq. 7), for several people in one pass."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from reidloop_engine.networks.embedder import Features, Identifier
from reidloop_engine.runtime import Runtime
from reidloop_engine.training.losses import classification_loss

Layer = nn.Linear | nn.Conv2d


# A smooth stand-in for a ResNet's weight gradients. The true ones jump whenever a ReLU's gate opens or shuts,
# and autograd sees no such jump. So the derivative of their distance holds only for steps far under a grey
# level.


class _SoftGatedRelu(nn.Module):
    """A ReLU's values, with a sigmoid for its derivative."""

    def __init__(self, width: float) -> None:
        super().__init__()
        self.width = width

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        spread = inputs.detach().std(tuple(range(1, inputs.dim())), keepdim=True)  # each image's own
        scale = (self.width * spread).clamp(min=1e-8)
        smooth = scale * functional.softplus(inputs / scale)
        return inputs.detach().relu() + (smooth - smooth.detach())


@contextmanager
def soft_gates(network: nn.Module, width: float) -> Iterator[None]:
    """`width` is in standard deviations of a ReLU's inputs. With 0, nothing changes."""
    plain = {name: one for name, one in network.named_modules() if width and isinstance(one, nn.ReLU)}
    for name in plain:
        network.set_submodule(name, _SoftGatedRelu(width))
    try:
        yield
    finally:
        for name, relu in plain.items():
            network.set_submodule(name, relu)


# Gradient matching (Pr2R, Eq. 7), for several people in one pass.


class Group(NamedTuple):
    """Several people's images, person after person."""

    pixels: torch.Tensor
    labels: torch.Tensor
    counts: list[int]


class Response(NamedTuple):
    features: Features
    classification: torch.Tensor  # Eq. 8 for each image
    gradients: list[torch.Tensor]  # for each layer, [people, rows, columns]


def matched_layers(model: Identifier, blocks: int | None) -> list[Layer]:
    """The classifier, and the weight matrices and kernels of the backbone's last `blocks`."""
    backbone = model.embedder.backbone
    parts = [backbone] if blocks is None else backbone.blocks()[::-1][:blocks]
    return [
        layer for part in [*parts, model.classifier] for layer in part.modules() if isinstance(layer, Layer)
    ]


def respond(
    model: Identifier, layers: Sequence[Layer], group: Group, runtime: Runtime, logit_scale: float = 1
) -> Response:
    """Each person's gradient of the cross-entropy, differentiable by the pixels where they ask for it.

    In evaluation mode no image affects another, so one backward pass gives every layer's output gradient
    for every image. A person's weight gradient is the product of those with the layer's inputs.
    The weights of `layers` must require gradients.
    """
    seen: dict[nn.Module, tuple[torch.Tensor, torch.Tensor]] = {}

    def record(layer: nn.Module, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        seen[layer] = inputs[0], output

    hooks = [layer.register_forward_hook(record) for layer in layers]
    try:
        with runtime.autocast():
            features = model.embedder(group.pixels)
        classification = classification_loss(logit_scale * model.classifier(features.embedding), group.labels)
    finally:
        for hook in hooks:
            hook.remove()
    differentiable = group.pixels.requires_grad
    outputs = [seen[layer][1] for layer in layers]
    deltas = torch.autograd.grad(classification.sum(), outputs, create_graph=differentiable) if layers else ()
    with torch.set_grad_enabled(differentiable):
        gradients = [
            _weight_gradients(layer, seen[layer][0], delta, group.counts)
            for layer, delta in zip(layers, deltas, strict=True)
        ]
    return Response(features, classification, gradients)


def _weight_gradients(
    layer: Layer, inputs: torch.Tensor, deltas: torch.Tensor, counts: list[int]
) -> torch.Tensor:
    inputs = inputs.to(deltas.dtype)
    if isinstance(layer, nn.Conv2d):
        padding = tuple(map(int, layer.padding))
        inputs = functional.unfold(inputs, layer.kernel_size, layer.dilation, padding, layer.stride).mT
        deltas = deltas.flatten(2).mT
    per_person = [
        delta.flatten(0, -2).T @ own.flatten(0, -2) / len(own)
        for own, delta in zip(inputs.split(counts), deltas.split(counts), strict=True)
    ]
    return torch.stack(per_person).float()


def gradient_distance(synthetic: Sequence[torch.Tensor], real: Sequence[torch.Tensor]) -> torch.Tensor:
    """D in Eq. 7, for each person: the cosine distances between rows, summed (Zhao et al., 2021)."""
    per_layer = [
        (1 - _row_cosines(ours, theirs)).sum(1) for ours, theirs in zip(synthetic, real, strict=True)
    ]
    return torch.stack(per_layer).sum(0)


def _row_cosines(ours: torch.Tensor, theirs: torch.Tensor) -> torch.Tensor:
    # torch's cosine_similarity first writes a normalised copy of both, and these tensors are large.
    lengths = ours.norm(dim=2) * theirs.norm(dim=2)
    cosines: torch.Tensor = (ours * theirs).sum(2) / lengths.clamp(min=1e-18)
    return cosines
