"""The attack that is made for mixes: each memory image is regressed on candidate photographs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from reidloop_engine.audit.membership import Suspicion, attack
from reidloop_engine.audit.report import Attack
from reidloop_engine.memory.nobody import COLOUR_GRID, NOISE_GRID, coarse

FINE_GRID = (64, 32)
GRIDS = (FINE_GRID, NOISE_GRID, COLOUR_GRID)  # an image of few colours gives itself away on its own grid
RIDGE = 1e-4


class Candidates(NamedTuple):
    """One person's photographs, members first, and the images that the members went into."""

    photographs: list[torch.Tensor]  # on each of GRIDS
    members: int
    images: list[int]  # rows of the memory


def on_grids(images: torch.Tensor) -> list[torch.Tensor]:
    return [coarse(images, grid).flatten(1).cpu() for grid in GRIDS]


def regression_attack(
    people: Sequence[Candidates], memory: Sequence[torch.Tensor], seed: int
) -> Attack | None:
    """On the grid where it does best. The attacker is told which images to look in."""
    found = (_on_grid(people, number, images, seed) for number, images in enumerate(memory))
    return max(filter(None, found), key=lambda one: one.auc.value, default=None)


def _on_grid(people: Sequence[Candidates], grid: int, images: torch.Tensor, seed: int) -> Attack | None:
    photographs = torch.cat([one.photographs[grid] for one in people]).double()
    mean = photographs.mean(0)
    photographs -= mean
    gram = photographs @ photographs.T
    inverse = torch.linalg.inv(gram + RIDGE * (gram.diagonal().mean() + 1) * torch.eye(len(gram)))
    # Scaled so that an unusual photograph does not get large coefficients by chance.
    coefficients = (
        inverse
        @ (photographs @ (images - mean).T)
        / (inverse @ gram).norm(dim=1, keepdim=True).clamp(min=1e-9)
    )
    suspicions = [
        Suspicion(own[:, one.images].norm(dim=1).numpy(), one.members)
        for one, own in zip(
            people, coefficients.split([len(one.photographs[grid]) for one in people]), strict=True
        )
        if len(own) > one.members
    ]
    return attack(suspicions, seed)
