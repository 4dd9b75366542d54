"""A smooth stand-in for a ResNet's weight gradients.

The true ones jump whenever a ReLU's gate opens or shuts, and autograd sees no such jump. So the derivative of
their distance holds only for steps far under a grey level.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.nn import functional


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
