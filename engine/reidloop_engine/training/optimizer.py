"""Which weights are trained, and how fast each."""

from collections import defaultdict

import torch

from reidloop_engine.networks.classifier import Identifier
from reidloop_engine.recipes.schema import TrainRecipe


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


def make_optimizer(model: Identifier, train: TrainRecipe) -> torch.optim.Optimizer:
    """It freezes the weights that it leaves out. Each group has its `peak_lr`."""
    rates = peak_rates(model, train)
    by_rate = defaultdict(list)
    for weight in model.parameters():
        weight.requires_grad_(weight in rates)
        if weight in rates:
            by_rate[rates[weight]].append(weight)
    groups = [{"params": weights, "peak_lr": rate} for rate, weights in by_rate.items()]
    if train.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, weight_decay=train.weight_decay, fused=True)
    return torch.optim.AdamW(groups, weight_decay=train.weight_decay, fused=True)
