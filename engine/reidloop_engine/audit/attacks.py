"""The attacks that an audit tries on a memory and on the weights, each of which gives a figure."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from reidloop_engine import pixels
from reidloop_engine.audit.report import Attack, Estimate, Presence, Resemblance
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.data.masking import HEAD
from reidloop_engine.memory.nobody import COLOUR_GRID, NOISE_GRID, coarse
from reidloop_engine.memory.similarity import ssim_table
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import embed
from reidloop_engine.runtime import Runtime
from reidloop_engine.search import Vectors

FALSE_POSITIVE_RATE = 0.01
FEWEST_PEOPLE = 20
FEWEST_WITHHELD_FOR_A_RATE = 100  # with fewer, one false positive is more than 1%
RESAMPLES = 200

FINE_GRID = (64, 32)
GRIDS = (FINE_GRID, NOISE_GRID, COLOUR_GRID)  # an image of few colours gives itself away on its own grid
RIDGE = 1e-4

SAMPLED_PEOPLE = 80
EACH = 2  # photographs from each of two cameras


# How near images come to the photographs of their person.


def _head(maps: torch.Tensor) -> torch.Tensor:
    height, width = maps.shape[-2:]
    left, top, right, bottom = (
        round(share * side) for share, side in zip(HEAD, (width, height) * 2, strict=True)
    )
    return maps[..., top : max(bottom, top + 1), left:right]


def _perceptual_table(ours: torch.Tensor, theirs: torch.Tensor) -> torch.Tensor:
    """The mean cosine distance between features at each position, as in LPIPS without learned weights."""
    return 1 - ours.flatten(1) @ theirs.flatten(1).T / ours[0, 0].numel()


def nearest_photographs(
    images: torch.Tensor, photographs: torch.Tensor, extractor: nn.Module, runtime: Runtime
) -> tuple[torch.Tensor, torch.Tensor]:
    """Rows of SSIM, head SSIM, distance and head distance: for each image, and for the first photograph.

    That photograph is compared with the others, and has no row where there are none.
    """
    asked = torch.cat([images, photographs[:1]])
    with torch.no_grad(), runtime.autocast():
        maps = functional.normalize(extractor(torch.cat([images, photographs])).float())
    ours, theirs = maps[: len(asked)], maps[len(images) :]
    likenesses = torch.stack(
        [
            ssim_table(asked, photographs),
            ssim_table(_head(asked), _head(photographs)),
            -_perceptual_table(ours, theirs),
            -_perceptual_table(_head(ours), _head(theirs)),
        ],
        dim=2,
    )
    likenesses[-1, 0] = -torch.inf
    rows = likenesses.amax(1).cpu() * torch.tensor([1, 1, -1, -1])
    return rows[:-1], rows[-1:] if len(photographs) > 1 else rows[:0]


def summarise(rows: Sequence[torch.Tensor]) -> Resemblance | None:
    table = torch.cat(list(rows))
    if not len(table):
        return None
    whole, *others = table.median(0).values.tolist()
    return Resemblance(*(round(figure, 3) for figure in (whole, table[:, 0].max().item(), *others)))


# Whether a memory image leads back to its person.


def linkage_rate(images: Sequence[Vectors], photographs: Sequence[Vectors], people: Sequence[int]) -> float:
    """In percent. Both hold unit vectors, group by group. `people` counts each group's.

    Where several went into an image, the nearest person is any given one of them only so often.
    """
    image_owners, owners = (
        np.repeat(np.arange(len(vectors)), [len(own) for own in vectors]) for vectors in (images, photographs)
    )
    nearest = (np.concatenate(images) @ np.concatenate(photographs).T).argmax(1)
    return round(100 * float(np.mean((owners[nearest] == image_owners) / np.take(people, image_owners))), 1)


def chance_rate(images: Sequence[Vectors], photographs: Sequence[Vectors], people: Sequence[int]) -> float:
    shares = np.array([len(own) for own in photographs]) / sum(map(len, photographs)) / people
    return round(100 * float(np.average(shares, weights=[len(own) for own in images])), 1)


# Whether a photograph can be shown to have gone into the memory.


class Suspicion(NamedTuple):
    """How like the memory each of one person's photographs is. The members come first."""

    scores: Vectors
    members: int


def attack(people: Sequence[Suspicion], seed: int) -> Attack | None:
    """The attacker knows each person's mean score, and so is not misled by who is easy to match."""
    if len(people) < FEWEST_PEOPLE:
        return None
    scores = np.concatenate([one.scores - one.scores.mean() for one in people])
    is_member = np.concatenate([np.arange(len(one.scores)) < one.members for one in people])
    evenly = np.full(len(people), 1 / len(people))
    draws = np.random.default_rng([seed, 10]).multinomial(len(people), evenly, RESAMPLES)
    weights = np.vstack([np.ones(len(people)), draws]).repeat([len(one.scores) for one in people], axis=1)
    # The ROC curves of the sample and of all its resamples at once. Equal scores make one step.
    order = np.argsort(-scores)
    steps = np.diff(scores[order], append=-np.inf) != 0
    counts = ((weights * side)[:, order].cumsum(1)[:, steps] for side in (~is_member, is_member))
    false, true = (np.pad(one / one[:, -1:], ((0, 0), (1, 0))) for one in counts)
    figures = np.stack([np.trapezoid(true, false), 100 * (true * (false <= FALSE_POSITIVE_RATE)).max(1)], 1)
    lows, highs = np.percentile(figures[1:], [2.5, 97.5], axis=0)
    area, true_positives = (
        Estimate(*(round(float(figure), 3) for figure in estimate))
        for estimate in zip(figures[0], lows, highs, strict=True)
    )
    return Attack(area, true_positives if (~is_member).sum() >= FEWEST_WITHHELD_FOR_A_RATE else None)


# Whether a person can be shown to be in the memory, from photographs that did not go into it.


def is_measurable(members: int, others: int) -> bool:
    return min(members, others) >= FEWEST_PEOPLE


def presence(
    memories: Sequence[Vectors], members: Sequence[Vectors], others: Sequence[Vectors], seed: int
) -> Presence:
    """People's photographs against the whole memory. Of several ways to embed that, the best one counts."""
    found = (area(_nearness(members, one), _nearness(others, one), seed) for one in memories)
    return Presence(len(members), len(others), max(found, key=lambda estimate: estimate.value))


def _nearness(people: Sequence[Vectors], memory: Vectors) -> Vectors:
    """Of each person's mean vector to the memory image that is nearest to it."""
    means = np.stack([photographs.mean(0) for photographs in people])
    nearest: Vectors = (means @ memory.T).max(1) / np.linalg.norm(means, axis=1)
    return nearest


def area(members: Vectors, others: Vectors, seed: int) -> Estimate:
    """The AUC is the share of pairs in which the member is nearer. Each group is resampled by itself."""
    wins = (np.sign(members[:, None] - others) + 1) / 2
    random = np.random.default_rng([seed, 11])
    rows, columns = (random.multinomial(n, np.full(n, 1 / n), RESAMPLES) / n for n in wins.shape)
    low, high = np.percentile(((rows @ wins) * columns).sum(1), [2.5, 97.5])
    return Estimate(*(round(float(figure), 3) for figure in (wins.mean(), low, high)))


# The attack that is made for mixes: each memory image is regressed on candidate photographs.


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


# Whether the weights alone show who was trained on: they pull that person's photographs together.


def weights_presence(
    trained: ImageSet, held_out: ImageSet, model: Embedder, runtime: Runtime, seed: int
) -> Presence:
    """The attacker holds the very photographs that were trained on. Held-out ones are blurred already."""
    random = np.random.default_rng([seed, 14])
    members, others = (
        _sample(trained, random),
        _sample(held_out.only(held_out.by_person.keys() - trained.by_person.keys()), random),
    )
    if not is_measurable(len(members), len(others)):
        return Presence(len(members), len(others), None)

    def closeness(people: list[tuple[ImageSet, int]], masked: bool) -> Vectors:
        shown = (pixels.read(images, row, masked) for images, _ in people for row in range(len(images)))
        rows, found = iter(embed(model, shown, runtime)), []
        for images, first in people:
            own = np.stack([*islice(rows, len(images))])
            found.append((own[:first] @ own[first:].T).mean())
        return np.array(found, np.float32)

    return Presence(len(members), len(others), area(closeness(members, True), closeness(others, False), seed))


def _sample(images: ImageSet, random: np.random.Generator) -> list[tuple[ImageSet, int]]:
    """For people whom two cameras saw: photographs from both, and how many are the first camera's."""
    people: list[tuple[ImageSet, int]] = []
    for person in random.permutation(list(images.by_person)).tolist():
        by_camera: dict[str, list[int]] = {}
        for index in random.permutation(images.by_person[person]).tolist():
            by_camera.setdefault(images.labels[index].camera, []).append(index)
        if len(by_camera) > 1 and len(people) < SAMPLED_PEOPLE:
            first, second, *_ = (own[:EACH] for own in by_camera.values())
            people.append((images.at(first + second), len(first)))
    return people
