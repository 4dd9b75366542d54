"""Which weights are trained, how fast, and by which rule."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.optim.adamw import adamw

from reidloop_engine.networks.embedder import Identifier
from reidloop_engine.recipes.schema import TrainRecipe
from reidloop_engine.runtime import Runtime

Polynomial = tuple[float, float, float]  # the factors of x, x^3 and x^5

# Fitted as Amsel et al. (2025) fit theirs. In turn, they take all values from 0.004 to 1 to 1 ± 0.6.
POLAR_EXPRESS = ((8.181, -23.191, 16.515), (3.947, -2.885, 0.538), (3.323, -2.445, 0.49))
MOMENTUM = 0.6  # A run has only a few hundred steps.
MATRIX_RATE = 6  # as a multiple of the rate that AdamW bears


def orthogonal_step(gradient: torch.Tensor, polynomials: Iterable[Polynomial]) -> torch.Tensor:
    """Brings every singular value near 1, by Newton-Schulz steps, and then scales to a step of Adam's."""
    is_tall = len(gradient) > gradient.shape[1]
    wide: torch.Tensor = (gradient.T if is_tall else gradient) / gradient.norm().clamp(min=1e-12)
    for first, third, fifth in polynomials:
        square = wide @ wide.T
        wide = torch.addmm(
            wide, torch.addmm(square, square, square, beta=third, alpha=fifth), wide, beta=first
        )
    return (wide.T if is_tall else wide) * (0.2 * math.sqrt(max(gradient.shape)))


class Muon(torch.optim.Optimizer):
    """Orthogonal steps for the groups of matrices (Jordan et al., 2024), and AdamW for the rest.

    PyTorch's own takes matrices alone, and works in bfloat16, which many processors only emulate.
    """

    def __init__(self, groups: list[dict[str, Any]], weight_decay: float, runtime: Runtime) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})
        self.precision = torch.bfloat16 if runtime.bfloat16 else torch.float32

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            trained = [weights for weights in group["params"] if weights.grad is not None]
            if group["are_matrices"]:
                for weights in trained:
                    self._move_matrix(weights, group["lr"])
            elif trained:
                self._move_others(trained, group["lr"], group["weight_decay"])

    def _move_matrix(self, weights: Any, rate: float) -> None:
        momentum = self._slot(weights, "momentum").lerp_(weights.grad, 1 - MOMENTUM)
        ahead = weights.grad.lerp_(momentum, MOMENTUM).to(self.precision)
        weights.sub_(orthogonal_step(ahead, POLAR_EXPRESS), alpha=MATRIX_RATE * rate)

    def _move_others(self, trained: list[Any], rate: float, weight_decay: float) -> None:
        means, squares = ([self._slot(one, slot) for one in trained] for slot in ("exp_avg", "exp_avg_sq"))
        steps = [self.state[one].setdefault("step", one.new_zeros(())) for one in trained]
        adamw(
            *(trained, [one.grad for one in trained], means, squares, [], steps),
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def _slot(self, weights: torch.Tensor, name: str) -> torch.Tensor:
        state: dict[str, torch.Tensor] = self.state[weights]
        if name not in state:
            state[name] = torch.zeros_like(weights)
        return state[name]


def peak_rates(model: Identifier, train: TrainRecipe) -> dict[torch.Tensor, float]:
    """For each weight that is trained. What precedes the first block shares its fate, one decay lower."""
    backbone, blocks = model.embedder.backbone, model.embedder.backbone.blocks()
    depth_of = {weight: depth for depth, block in enumerate(blocks, 1) for weight in block.parameters()}
    frozen = min(train.frozen_blocks, len(blocks) - 1)
    rates, past_the_stem = {}, False
    for weight in backbone.parameters():
        past_the_stem |= weight in depth_of
        depth = depth_of.get(weight, len(blocks) if past_the_stem else 0)
        if not frozen or depth > frozen:
            rates[weight] = train.learning_rate * train.layer_decay ** (len(blocks) - depth)
    head = [*backbone.head_parameters(), model.embedder.neck.weight, model.classifier.weight]
    return rates | dict.fromkeys(head, train.head_learning_rate)


def make_optimizer(model: Identifier, train: TrainRecipe, runtime: Runtime) -> torch.optim.Optimizer:
    """It freezes the weights that it leaves out. Each group has its `peak_lr`."""
    rates, layers = peak_rates(model, train), model.embedder.backbone.modules()
    # The pooling's finder has four rows, which must not be made to differ.
    matrices = {one.weight for one in layers if isinstance(one, nn.Linear) and one.out_features > 16}
    alike = defaultdict(list)
    for weight in model.parameters():
        weight.requires_grad_(weight in rates)
        if weight in rates:
            alike[rates[weight], weight in matrices].append(weight)
    groups = [
        {"params": weights, "peak_lr": rate, "are_matrices": are_matrices}
        for (rate, are_matrices), weights in alike.items()
    ]
    if train.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, weight_decay=train.weight_decay, fused=True)
    if train.optimizer == "muon":
        return Muon(groups, train.weight_decay, runtime)
    return torch.optim.AdamW(groups, weight_decay=train.weight_decay, fused=True)
