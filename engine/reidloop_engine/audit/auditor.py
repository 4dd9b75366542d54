"""The audit of a new memory, while its site's photographs are still there."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from reidloop_engine import pixels
from reidloop_engine.audit.copying import nearest_photographs, summarise
from reidloop_engine.audit.linkage import chance_rate, linkage_rate
from reidloop_engine.audit.membership import FEWEST_PEOPLE, FEWEST_WITHHELD_FOR_A_RATE, Suspicion, attack
from reidloop_engine.audit.presence import is_measurable, presence
from reidloop_engine.audit.report import (
    CARRIED_OVER,
    COPY_SSIM,
    Audit,
    Copying,
    Linkage,
    Membership,
    Presence,
)
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.index import Vectors
from reidloop_engine.memory.building import BuiltMemory
from reidloop_engine.memory.dynamic import set_probe_aside
from reidloop_engine.memory.memory import as_image_set
from reidloop_engine.memory.similarity import likeness, likeness_to_person, smooth
from reidloop_engine.memory.withholding import ONE_IN, divide_photographs
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import BATCH_SIZE, embed_pixels
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.schema import Recipe
from reidloop_engine.runtime import Runtime, memory_limited_by
from reidloop_engine.style.losses import early_layers

SAMPLED_PEOPLE = 80  # for all but the count of copies
COMPARED_PHOTOGRAPHS = 32
ATTACKED_PHOTOGRAPHS = 4  # of the members, and of the withheld


class Embedded(NamedTuple):
    images: Vectors
    smoothed: Vectors  # noise can throw a network off, and anyone can blur it away
    photographs: Vectors

    @property
    def nearness(self) -> Vectors:
        nearest: Vectors = (self.images @ self.photographs.T).max(0)
        return nearest


class Evidence(NamedTuple):
    """About one person. The photographs that are attacked are the members, and then the withheld."""

    resemblance: tuple[torch.Tensor, torch.Tensor]
    members: int
    pixel_scores: Vectors
    by_model: Embedded
    by_pretrained: Embedded


@memory_limited_by("network.height", "network.width")
def audit_memory(
    images: ImageSet,
    built: BuiltMemory,
    embedder: Embedder,
    recipe: Recipe,
    pretrained: Pretrained,
    runtime: Runtime,
) -> Audit:
    """`images` is the training split that `built` was made from, and `embedder` the update's model."""
    new = as_image_set([image for image in built.images if image.person_id in built.sources])
    copying = linkage = membership = present = None
    if len(new):
        auditor = _Auditor(set_probe_aside(images, recipe)[0], new, recipe, runtime)
        networks = [embedder, Embedder.from_pretrained(recipe.network, pretrained)]
        extractor = runtime.place(early_layers(recipe.style.perceptual_network, pretrained))
        sample = np.random.default_rng([recipe.seed, 9]).permutation(list(new.by_person))[:SAMPLED_PEOPLE]
        gathered = {
            one: auditor.gather(one, built.sources[one], networks, extractor) for one in sample.tolist()
        }
        evidence = [*gathered.values()]
        present = auditor.presence(as_image_set(built.images), gathered, embedder)
        copying = _copying(auditor.likenesses(), evidence)
        linkage, membership = _linkage(evidence), _membership(evidence, recipe.seed)
    ceiling, flagged = recipe.memory.max_similarity, bool(copying and copying.copies)
    notes = list(_notes(built, len(new), ceiling, copying, membership, present))
    return Audit(
        ceiling,
        flagged,
        len(new),
        built.people_left_out,
        copying,
        linkage,
        membership,
        notes,
        presence=present,
    )


class _Auditor(NamedTuple):
    photographs: ImageSet
    memory: ImageSet
    recipe: Recipe
    runtime: Runtime

    def likenesses(self) -> torch.Tensor:
        return torch.cat(
            [
                likeness_to_person(self._load(self.memory, own), self.photographs, person, self.recipe)
                for person, own in self.memory.by_person.items()
            ]
        )

    def gather(
        self, person: str, sources: list[int], networks: Sequence[Embedder], extractor: nn.Module
    ) -> Evidence:
        usable, withheld = divide_photographs(self.photographs, person, self.recipe.seed)
        members = [index for index in usable if index in sources][:ATTACKED_PHOTOGRAPHS]
        attacked = members + withheld[:ATTACKED_PHOTOGRAPHS]
        compared = list(dict.fromkeys([*attacked, *sources, *usable, *withheld]))[:COMPARED_PHOTOGRAPHS]
        made, real = (
            self._load(self.memory, self.memory.by_person[person]),
            self._load(self.photographs, compared),
        )
        shown = torch.cat([made, smooth(made), real[: len(attacked)]])
        vectors = (
            embed_pixels(self.runtime.place(one).eval(), shown, self.runtime).cpu().numpy()
            for one in networks
        )
        by_model, by_pretrained = (Embedded(*np.split(one, [len(made), 2 * len(made)])) for one in vectors)
        return Evidence(
            nearest_photographs(made, real, extractor, self.runtime),
            len(members),
            likeness(real[: len(attacked)], made).cpu().numpy(),
            by_model,
            by_pretrained,
        )

    def presence(self, whole: ImageSet, gathered: Mapping[str, Evidence], model: Embedder) -> Presence:
        """`whole` has the carried images too. The others were trained on, as the members were."""
        attacked = (one.by_model.photographs[one.members :] for one in gathered.values())
        members = [withheld for withheld in attacked if len(withheld)]
        own, seed = self.photographs.by_person, self.recipe.seed
        absent = [person for person in own if person not in whole.by_person and len(own[person]) >= ONE_IN]
        others = np.random.default_rng([seed, 12]).permutation(absent)[:SAMPLED_PEOPLE].tolist()
        if not is_measurable(len(members), len(others)):
            return Presence(len(members), len(others), None)
        # Drawn by the members' rule, so that their number gives nobody away.
        shown = [
            divide_photographs(self.photographs, one, seed).withheld[:ATTACKED_PHOTOGRAPHS] for one in others
        ]
        vectors = np.concatenate([*self._embed(model, self.photographs, [*chain(*shown)])])
        rest = [index for index, label in enumerate(whole.labels) if label.person_id not in gathered]
        known = [one.by_model for one in gathered.values()]
        memories = (
            np.concatenate([*(one.images for one in known), *self._embed(model, whole, rest)]),
            np.concatenate(
                [*(one.smoothed for one in known), *self._embed(model, whole, rest, smoothed=True)]
            ),
        )
        return presence(memories, members, np.split(vectors, np.cumsum([*map(len, shown)])[:-1]), seed)

    def _embed(
        self, model: Embedder, images: ImageSet, indices: list[int], *, smoothed: bool = False
    ) -> Iterator[Vectors]:
        model = self.runtime.place(model).eval()
        for at in range(0, len(indices), BATCH_SIZE):
            batch = self._load(images, indices[at : at + BATCH_SIZE])
            yield embed_pixels(model, smooth(batch) if smoothed else batch, self.runtime).cpu().numpy()

    def _load(self, images: ImageSet, indices: list[int]) -> torch.Tensor:
        return self.runtime.pixels(pixels.load(images, indices, self.recipe.network))


def _copying(likenesses: torch.Tensor, evidence: Sequence[Evidence]) -> Copying:
    memory, photographs = map(summarise, zip(*(one.resemblance for one in evidence), strict=True))
    assert memory, "every person in a memory has an image"
    return Copying(
        int((likenesses > COPY_SSIM).sum()), round(likenesses.max().item(), 3), memory, photographs
    )


def _linkage(evidence: Sequence[Evidence]) -> Linkage:
    def rate(people: Sequence[Embedded]) -> float:
        images, smoothed, photographs = zip(*people, strict=True)
        return max(linkage_rate(images, photographs), linkage_rate(smoothed, photographs))

    by_model, by_pretrained = [one.by_model for one in evidence], [one.by_pretrained for one in evidence]
    chance = chance_rate([one.images for one in by_model], [one.photographs for one in by_model])
    return Linkage(rate(by_model), rate(by_pretrained), chance, len(evidence))


def _membership(evidence: Sequence[Evidence], seed: int) -> Membership:
    tested = [one for one in evidence if len(one.pixel_scores) > one.members]
    members = sum(one.members for one in tested)
    return Membership(
        members,
        sum(len(one.pixel_scores) for one in tested) - members,
        attack([Suspicion(one.pixel_scores, one.members) for one in tested], seed),
        attack([Suspicion(one.by_model.nearness, one.members) for one in tested], seed),
    )


def _notes(
    built: BuiltMemory,
    new: int,
    ceiling: float | None,
    copying: Copying | None,
    membership: Membership | None,
    present: Presence | None,
) -> Iterator[str]:
    if ceiling is None:
        yield "The recipe has no ceiling on similarity, so nothing keeps copies of photographs out."
    if copying:
        yield f"{copying.copies} of the {new} images are near copies of a photograph (SSIM > {COPY_SSIM})."
    if blurred := built.figures["blurred"]:
        yield f"{blurred} images pass only by blurring, since their photographs were too few or too alike."
    if built.people_left_out:
        yield f"{built.people_left_out} people were left out, since no image of theirs passed the ceiling."
    if carried := len(built.images) - new:
        yield f"{carried} {CARRIED_OVER}"
    if membership is None:
        return
    yield "Replay needs identity, so expect high linkage: the memory is pseudonymous, not anonymous."
    if membership.by_pixels is None:
        yield f"Membership is not measurable: it takes {FEWEST_PEOPLE} people with five photographs or more."
    elif membership.by_pixels.true_positives is None:
        yield f"True positives are not measurable below {FEWEST_WITHHELD_FOR_A_RATE} withheld photographs."
    if present and present.auc is None:
        yield (
            f"Whether a person went in is not measurable: it takes {FEWEST_PEOPLE} people in the memory and "
            f"{FEWEST_PEOPLE} outside it, each with five photographs or more."
        )
