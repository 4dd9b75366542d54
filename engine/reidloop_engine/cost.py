"""How long an update will take here: its counts of images through the networks, times this machine's pace."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import NamedTuple

import numpy as np
import timm
import torch
from PIL import Image
from torchvision.models import vgg

from reidloop_engine.audit import attacks, auditor
from reidloop_engine.data.image_set import ImageSet, Label
from reidloop_engine.data.images import decode
from reidloop_engine.evaluation.mislabelling import FEWEST_IMAGES, review_budget
from reidloop_engine.memory.condense import MAX_CLUSTERED_IMAGES
from reidloop_engine.memory.memory import ONE_IN
from reidloop_engine.memory.nobody import ONE_OUTSIDE_IN
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import IMAGES_FOR_A_CORE, batch_size, embed
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.networks.tensor_file import Tensors
from reidloop_engine.recipes.backbones import VGG, backbone_named
from reidloop_engine.recipes.schema import Recipe, ReplayRecipe, TrainRecipe
from reidloop_engine.runtime import Runtime
from reidloop_engine.search.map_fitting import FITTED_IMAGES
from reidloop_engine.steps import Update
from reidloop_engine.style.training import train_style
from reidloop_engine.training.schedule import EMBEDDED_FOR_ONE_TRAINED, linking_steps
from reidloop_engine.training.task import Task
from reidloop_engine.training.trainer import Trainer

Clock = Callable[[], float]

TIMED_STEPS = 4  # They follow one that warms up.
CROP_SIZE = (64, 128)
LOADS = {"train": 4, "evaluate": 2, "condense": 3}  # How often each stage builds or saves the network.


class Workload(NamedTuple):
    images: int  # to train on
    people: int  # with an id
    tracks: int = 0  # to link
    held_out: int = 0  # images of the upload's own evaluation sets
    stored_sets: Sequence[int] = ()  # the images of each other evaluation set
    earlier_sites: int = 0
    first: bool = True  # of its lineage
    sites: int = 1  # that are learned together


class Pace(NamedTuple):
    """The seconds that each piece of work takes."""

    load: float  # building the network
    embedded: float  # an image
    trained: float  # an image, forward and backward
    optimiser: float  # a step
    style: float  # a step


def estimate_stages(recipe: Recipe, work: Workload, pace: Pace) -> dict[str, float]:
    """Returns the seconds of each stage that runs a network."""
    if not work.images:
        return {"evaluate": pace.load + pace.embedded * work.held_out}
    one_site = work._replace(images=work.images // work.sites, people=work.people // work.sites)
    blank = ImageSet([Label("")] * one_site.images, bytes)  # A schedule needs only their number.
    update = Update("", blank, recipe, together={str(site): blank for site in range(1, work.sites)})
    steps, style = update.plan(first=work.first).steps, pace.style * update.style_steps
    seconds = {
        "style": style,
        "train": steps * _step_seconds(recipe, work, pace) + pace.embedded * _sampled(recipe, work, steps),
        "evaluate": pace.embedded * _evaluated(recipe, work),
        # The other sites' style models are learned here.
        "condense": work.sites * (style + pace.embedded * _condensed(recipe, one_site, steps)) - style,
    }
    return {name: own + LOADS.get(name, 0) * pace.load for name, own in seconds.items()}


# Counting the images that each stage sends through the network.


def _step_seconds(recipe: Recipe, work: Workload, pace: Pace) -> float:
    replay, is_later = recipe.replay, bool(work.earlier_sites) or not work.first

    def batch(shape: TrainRecipe | ReplayRecipe, people: int, is_restyled: bool) -> tuple[int, int]:
        """Returns its images, and how many restyled ones go with them."""
        people = min(shape.people_per_batch, people)
        restyled = min(people, max(2, round(replay.styled_share * people)))
        is_restyled = is_restyled and bool(replay.style_weight and replay.styled_share)
        return people * shape.images_per_person, is_restyled * restyled * shape.images_per_person

    new = batch(recipe.train, work.people + work.tracks, is_later)
    replayed = batch(replay, _remembered(recipe, work), recipe.memory.is_of_people)
    distilled = replayed[0] * bool(replay.feature_distillation) + new[0] * bool(replay.affinity_distillation)
    return pace.optimiser + pace.trained * sum(new + replayed) + pace.embedded * distilled * is_later


def _remembered(recipe: Recipe, work: Workload) -> int:
    """Counts the people whom training replays, as if every memory were full.

    After a brought model, which left no memory, as many drawn people stand in.
    """
    return max(work.earlier_sites, not work.first) * recipe.memory.people if recipe.replay.weight else 0


def _sampled(recipe: Recipe, work: Workload, steps: int) -> int:
    """Counts the images that training embeds to start its classifier and set its neck, or to link tracks."""
    each, memory, tracks = recipe.train.images_per_classifier_row, recipe.memory, work.tracks + work.people
    remembered = memory.is_of_people * _remembered(recipe, work) * min(each, memory.images_per_person)
    if not work.tracks:
        return remembered + (1 + work.first) * min(work.images, work.people * each)
    rounds = len(linking_steps(recipe, steps, tracks))
    return remembered + rounds * min(work.images, tracks * recipe.link.images_per_track)


def _evaluated(recipe: Recipe, work: Workload) -> float:
    """The parent embeds the new images too, from the first block that was trained."""
    remembered = work.earlier_sites * recipe.memory.people * recipe.memory.images_per_person
    for_maps, network = min(FITTED_IMAGES, work.images) + min(FITTED_IMAGES, remembered), recipe.network
    frozen = network.is_transformer * min(recipe.train.frozen_blocks, network.transformer_blocks - 1)
    return (2 - frozen / network.transformer_blocks) * (for_maps + work.held_out) + sum(work.stored_sets)


def _condensed(recipe: Recipe, work: Workload, steps: int) -> float:
    """Counts the review of labels, the memory and its privacy report, as so many embedded images."""
    memory, people = recipe.memory, max(1, work.people + work.tracks)
    inside = people if memory.is_of_people else people - people // ONE_OUTSIDE_IN
    each, kept = work.images / people, min(inside, memory.people)
    made = kept * memory.images_per_person
    reviewed = min(work.images, review_budget(recipe.train, steps)) * (work.people and each >= FEWEST_IMAGES)
    optimised = 0.0
    if memory.is_of_people:
        # Matching a layer's gradients takes the gradient of a gradient.
        order = 2 if memory.matching_weight and memory.matched_blocks != 0 else 1
        targets = kept * min(each, memory.real_images_per_person)
        passes = memory.checkpoints * (targets + order * memory.epochs * made)
        optimised = kept * min(each, MAX_CLUSTERED_IMAGES) + 2 * made + EMBEDDED_FOR_ONE_TRAINED * passes
    return reviewed + optimised + _audited(recipe, work, people, kept)


def _audited(recipe: Recipe, work: Workload, people: int, kept: int) -> float:
    each, made = work.images / people, recipe.memory.images_per_person
    sampled, withheld = min(kept, auditor.SAMPLED_PEOPLE), min(each // ONE_IN, auditor.ATTACKED_PHOTOGRAPHS)
    images = 2 * sampled * (min(each, auditor.ATTACKED_PHOTOGRAPHS) + withheld + 2 * made)  # by two networks
    if withheld and (outside := min(people - kept, auditor.SAMPLED_PEOPLE)) >= attacks.FEWEST_PEOPLE:
        images += outside * withheld + 2 * made * (kept - sampled)
    if work.people and (unseen := min(work.held_out / each, attacks.SAMPLED_PEOPLE)) >= attacks.FEWEST_PEOPLE:
        images += (min(people, attacks.SAMPLED_PEOPLE) + unseen) * min(each, 2 * attacks.EACH)
    return images


# Timing this machine, on a miniature of the recipe's own training. It needs no weights and no footage.


def time_machine(recipe: Recipe, clock: Clock = perf_counter) -> Pace:
    runtime, train = Runtime.detect(recipe.train.precision), recipe.train
    most = IMAGES_FOR_A_CORE * torch.get_num_threads() if runtime.device.type == "cpu" else np.inf
    people = max(2, int(min(train.people_per_batch, most / train.images_per_person)))
    style_batch = int(min(recipe.style.batch_size, most))
    miniature = replace(
        recipe,
        train=replace(train, people_per_batch=people, images_per_classifier_row=1, compile=False),
        style=replace(recipe.style, batch_size=style_batch, pretrained=False),
    )
    images, embedded_images = _noise(people), batch_size(runtime)

    def now() -> float:
        if runtime.device.type == "cuda":
            torch.cuda.synchronize()
        return clock()

    with torch.random.fork_rng(devices=[]):
        began = now()
        network = Embedder(recipe.network)
        load = now() - began
        trainer = Trainer(Task(miniature, "", images), network, 1 + TIMED_STEPS, runtime, first=True)
        marks: list[float] = []  # They come in pairs, before and after each step of the optimiser.
        trainer.optimizer.register_step_pre_hook(lambda *_: marks.append(now()))
        trainer.optimizer.register_step_post_hook(lambda *_: marks.append(now()))
        ends = [now() for _ in trainer.run()]
        optimiser = float(np.median(np.subtract(marks[1::2], marks[::2])))
        trained = ((ends[-1] - ends[0]) / TIMED_STEPS - optimiser) / (people * train.images_per_person)

        began = now()
        embed(network, (decode(images.read(0)) for _ in range(embedded_images)), runtime)
        embedded = (now() - began) / embedded_images

        ends, style = [], 0.0
        if recipe.replay.style_weight:
            train_style(images, miniature, 3, _Untrained(), runtime, lambda _: ends.append(now()))
            style = min(np.diff(ends)) * recipe.style.batch_size / style_batch
    return Pace(load, embedded, max(trained, 0), optimiser, float(style))


def _noise(people: int) -> ImageSet:
    content = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (*CROP_SIZE[::-1], 3), np.uint8)).save(
        content, "JPEG"
    )
    return ImageSet([Label(str(person)) for person in range(people)], lambda _: content.getvalue())


@dataclass(frozen=True)
class _Untrained(Pretrained):
    """Random weights for the style model's loss, which take as long as the real ones."""

    def load(self, name: str) -> Tensors:
        if name == VGG.name:
            return dict(vgg.make_layers(vgg.cfgs["D"]).state_dict(prefix="features."))
        return dict(timm.create_model(backbone_named(name).architecture).state_dict())
