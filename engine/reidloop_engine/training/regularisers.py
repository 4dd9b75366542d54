"""The losses that keep figures from step to step: DEX's covariances, and the centre loss's centres."""

import numpy as np
import torch
from torch import nn

from reidloop_engine.networks.embedder import Embedder, Features
from reidloop_engine.training.dex import Dex
from reidloop_engine.training.task import Task

CENTRE_RATE = 0.5


class Regularisers(nn.Module):
    centres: torch.Tensor | None

    def __init__(self, task: Task, embedder: Embedder) -> None:
        super().__init__()
        self.recipe, self.branches = task.recipe, embedder.backbone.branches
        self.dex = nn.ModuleDict(
            {
                str(number): Dex(
                    self.recipe.dex, task.class_domains, len(embedder.neck.weight[branch.columns])
                )
                for number, branch in enumerate(self.branches)
                if branch.dex_share and self.recipe.dex.covariance != "off"
            }
        )
        centres = torch.zeros(task.classes, embedder.dimension) if self.recipe.train.centre_weight else None
        self.register_buffer("centres", centres)
        self.begin_step(0, 1)

    def begin_step(self, step: int, steps: int) -> None:
        self.strength = self.recipe.dex.strength * step / max(1, steps - 1)
        self.random = np.random.default_rng([self.recipe.seed, 5, step])

    @torch.no_grad()
    def observe(self, features: Features, labels: torch.Tensor) -> None:
        for number, dex in self.dex.items():
            assert isinstance(dex, Dex)
            dex.observe(features.embedding[:, self.branches[int(number)].columns], labels)
        if self.centres is not None:
            counts = (labels[:, None] == labels).sum(1, keepdim=True)
            offsets = (features.pooled - self.centres[labels]) / (1 + counts)
            self.centres.index_add_(0, labels, offsets, alpha=CENTRE_RATE)

    def logits(
        self, branch: int, features: torch.Tensor, weights: torch.Tensor, labels: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        dex = dict(self.dex.items()).get(str(branch))
        if not isinstance(dex, Dex):
            return features @ weights.T, labels
        strength = self.strength * self.branches[branch].dex_share
        return dex.logits(features, weights, labels, strength, self.random)

    def centre_loss(self, pooled: torch.Tensor, labels: torch.Tensor) -> torch.Tensor | float:
        """Wen et al., 2016; weighted, for each image."""
        if self.centres is None:
            return 0.0
        return self.recipe.train.centre_weight * (pooled - self.centres[labels]).square().sum(1)
