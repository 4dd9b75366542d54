"""Candidates from harmless to ruined, made from one parent in many ways."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

from benchmarks.lifelong import FINE_TUNING
from benchmarks.stream import Stream
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.training.task import Task
from reidloop_engine.training.trainer import average_weights
from reidloop_engine.update import train
from reidloop_services.models.recipes import override

Maker = Callable[[], Embedder]
BRIEF = ["train.steps=16"]
RASH = [*BRIEF, "train.learning_rate=0.0008"]
UPDATES = {
    "An update with `default`": ([], (1, 1.8, 2.6)),
    "Fine-tuning": (FINE_TUNING, (0.3, 0.6, 1)),
    "`default` at a rash rate": (RASH, (0.5, 1)),
}
WRONG_IDS = (0.4, 1)


def candidates(stream: Stream, *, updates: bool = True) -> Iterator[tuple[str, float, Maker]]:
    """The way, how far it was taken, and the candidate. The parent is the stream's last model but one."""
    last = len(stream.order) - 1
    parent = cache(lambda: stream.model(last - 1).value().trained.embedder)

    def toward(other: Maker, share: float) -> Embedder:
        return average_weights(parent(), other(), share)

    def updated(changes: list[str]) -> Embedder:
        return stream.branch(last, override(stream.recipe, changes)).model(last).value().trained.embedder

    def misled(relabel: Callable[[ImageSet], list[str]]) -> Embedder:
        images = stream.update(last).images
        labels = [
            one._replace(person_id=new) for one, new in zip(images.labels, relabel(images), strict=True)
        ]
        recipe = override(stream.recipe, [*FINE_TUNING, *BRIEF, "train.images_per_classifier_row=1"])
        return train(Task(recipe, "wrong", replace(images, labels=labels)), parent()).embedder

    for way, (changes, shares) in UPDATES.items() if updates else ():
        yield from ((way, share, partial(toward, partial(updated, changes), share)) for share in shares)
    for way, relabel in (("Shuffled ids", _shuffled), ("Cameras as people", _cameras)):
        trained = cache(partial(misled, relabel))
        yield from ((way, share, partial(toward, trained, share)) for share in WRONG_IDS)
    pretrained = cache(partial(Embedder.from_pretrained, stream.recipe.network, stream.pretrained))
    for share in (0.15, 0.4):
        yield "Back toward the pretrained weights", share, partial(toward, pretrained, share)
    for way, change, amounts in (
        ("Noise on the weights", _noised, (0.05, 0.15)),
        ("The smallest weights zeroed", _pruned, (0.15, 0.3)),
        ("Weights rounded", _rounded, (0.2, 0.5)),
    ):
        yield from ((way, amount, partial(_changed, parent, change, amount)) for amount in amounts)


def _shuffled(images: ImageSet) -> list[str]:
    return [images.labels[index].person_id for index in np.random.default_rng(0).permutation(len(images))]


def _cameras(images: ImageSet) -> list[str]:
    return [f"{label.camera}/{index % 12}" for index, label in enumerate(images.labels)]


def _changed(parent: Maker, change: Callable[[torch.Tensor, float], torch.Tensor], amount: float) -> Embedder:
    candidate = copy.deepcopy(parent())
    torch.manual_seed(0)
    for block in candidate.backbone.blocks():
        for weight in (one for one in block.parameters() if one.dim() > 1):
            weight.data = change(weight.data, amount)
    return candidate


def _noised(weight: torch.Tensor, deviations: float) -> torch.Tensor:
    return weight + deviations * weight.std() * torch.randn_like(weight)


def _pruned(weight: torch.Tensor, share: float) -> torch.Tensor:
    return weight * (weight.abs() > weight.abs().flatten().kthvalue(int(share * weight.numel())).values)


def _rounded(weight: torch.Tensor, deviations: float) -> torch.Tensor:
    step = deviations * weight.std()
    return (weight / step).round() * step
