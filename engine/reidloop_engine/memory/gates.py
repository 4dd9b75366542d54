"""A derivative for the gates of ReLUs.

A weight gradient jumps when a gate opens or shuts, and autograd sees no such jump. So the true derivative of
the matching distance holds only for steps far under a grey level.
"""

from typing import Any

import torch
from torch import nn


class _Relu(torch.autograd.Function):
    """The value and the gradient are a ReLU's. The gradient's own derivative is that of a sigmoid gate."""

    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, width: float) -> torch.Tensor:
        context.save_for_backward(inputs)
        context.width = width
        return inputs.relu()

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        (inputs,) = context.saved_tensors
        gate = (inputs > 0).to(inputs.dtype)
        if torch.is_grad_enabled():
            spread = inputs.detach().std(tuple(range(1, inputs.dim())), keepdim=True)  # each image's own
            soft = torch.sigmoid(inputs / (context.width * spread).clamp(min=1e-8))
            gate = gate + (soft - soft.detach())
        return gradients[0] * gate, None


class SoftGatedRelu(nn.Module):
    def __init__(self, width: float) -> None:
        super().__init__()
        self.width = width

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = _Relu.apply(inputs, self.width)
        return outputs


def soften_gates(network: nn.Module, width: float) -> None:
    """`width` is in standard deviations of a ReLU's inputs. With 0, the ReLUs are plain ones."""
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.ReLU | SoftGatedRelu):
            network.set_submodule(name, SoftGatedRelu(width) if width else nn.ReLU(inplace=True))
