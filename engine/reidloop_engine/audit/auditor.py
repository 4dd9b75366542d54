"""The audit of a new memory, while its site's photographs are still there."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from reidloop_engine import pixels
from reidloop_engine.audit.attacks import (
    FEWEST_PEOPLE,
    FEWEST_WITHHELD_FOR_A_RATE,
    Candidates,
    Suspicion,
    attack,
    chance_rate,
    is_measurable,
    linkage_rate,
    nearest_photographs,
    on_grids,
    presence,
    regression_attack,
    summarise,
)
from reidloop_engine.audit.report import (
    CARRIED_OVER,
    COPY_SSIM,
    Attack,
    Audit,
    Copying,
    Linkage,
    Membership,
    Presence,
)
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.memory.building import BuiltMemory, set_probe_aside
from reidloop_engine.memory.memory import ONE_IN, as_image_set, divide_photographs
from reidloop_engine.memory.similarity import likeness, likeness_to_nearest, likeness_to_person, smooth
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import BATCH_SIZE, Embedders
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.schema import Recipe
from reidloop_engine.runtime import Runtime, memory_limited_by
from reidloop_engine.search import Vectors
from reidloop_engine.style.training import early_layers

SAMPLED_PEOPLE = 80  # for all but the count of copies
COMPARED_PHOTOGRAPHS = 32
ATTACKED_PHOTOGRAPHS = 4  # of the members, and of the withheld
REGRESSED_MEMBERS = 16


# What an audit reads from the photographs, one source at a time: a person, or a group that shares images.


class Source(NamedTuple):
    members: Mapping[str, list[int]]  # by person, the photographs that went in
    images: list[int]  # rows of the memory


def sources_of(built: BuiltMemory, memory: ImageSet) -> list[Source]:
    """Of the new images."""
    if not built.groups:
        new = (one for one in memory.by_person if one in built.sources)
        return [Source({one: built.sources[one]}, memory.by_person[one]) for one in new]
    rows = iter(range(len(memory)))
    return [Source(group.sources, [next(rows) for _ in group.images]) for group in built.groups]


def sample_sources(sources: Sequence[Source], seed: int) -> list[Source]:
    drawn = [sources[number] for number in np.random.default_rng([seed, 9]).permutation(len(sources))]
    return drawn[: 1 + int(np.searchsorted(np.cumsum([len(one.members) for one in drawn]), SAMPLED_PEOPLE))]


class Attacked(NamedTuple):
    """One person's photographs: the members, and then the withheld."""

    members: int
    rows: slice  # among those of their source


class Embedded(NamedTuple):
    images: Vectors
    smoothed: Vectors  # noise can throw a network off, and anyone can blur it away
    photographs: Vectors

    @property
    def nearness(self) -> Vectors:
        nearest: Vectors = (self.images @ self.photographs.T).max(0)
        return nearest


class Evidence(NamedTuple):
    source: Source
    people: list[Attacked]
    resemblance: tuple[torch.Tensor, torch.Tensor]
    pixel_scores: Vectors
    by_model: Embedded
    by_pretrained: Embedded


class Examiner(NamedTuple):
    photographs: ImageSet
    memory: ImageSet
    recipe: Recipe
    runtime: Runtime

    def likenesses(self, source: Source) -> torch.Tensor:
        if person := self.memory.labels[source.images[0]].person_id:
            made = self._load(self.memory, source.images)
            return likeness_to_person(made, self.photographs, person, self.recipe)
        network, rows = self.recipe.network, chain(*source.members.values())
        real = pixels.load(self.photographs, rows, network, self.recipe.memory.masked)
        return likeness_to_nearest(pixels.load(self.memory, source.images, network), real)

    def gather(self, source: Source, networks: Embedders, extractor: nn.Module) -> Evidence:
        attacked: list[int] = []
        people, others = [], []
        for person, sources in source.members.items():
            usable, withheld = divide_photographs(self.photographs, person, self.recipe.seed)
            members = [index for index in usable if index in sources][:ATTACKED_PHOTOGRAPHS]
            own = members + withheld[:ATTACKED_PHOTOGRAPHS]
            people.append(Attacked(len(members), slice(len(attacked), len(attacked) + len(own))))
            attacked += own
            others += [*sources, *usable, *withheld]
        compared = list(dict.fromkeys([*attacked, *others]))[: max(COMPARED_PHOTOGRAPHS, len(attacked))]
        made, real = self._load(self.memory, source.images), self._load(self.photographs, compared)
        shown = torch.cat([made, smooth(made), real[: len(attacked)]])
        by_model, by_pretrained = (
            Embedded(*np.split(vectors, [len(made), 2 * len(made)])) for vectors in networks(shown)
        )
        if len(people) == 1:
            scores = likeness(real[: len(attacked)], made)
        else:
            scores = likeness_to_nearest(pixels.quantize(real[: len(attacked)]), pixels.quantize(made))
        resemblance = nearest_photographs(made, real, extractor, self.runtime)
        return Evidence(source, people, resemblance, scores.cpu().numpy(), by_model, by_pretrained)

    def regressed(self, sources: Sequence[Source]) -> tuple[list[Candidates], list[torch.Tensor]]:
        """The photographs are masked as the memory's were, which any attacker can do."""
        network, people, first = self.recipe.network, [], 0
        for source in sources:
            images = list(range(first, first := first + len(source.images)))
            for person, members in source.members.items():
                withheld = divide_photographs(self.photographs, person, self.recipe.seed).withheld
                rows = members[:REGRESSED_MEMBERS] + withheld[:ATTACKED_PHOTOGRAPHS]
                real = pixels.load(self.photographs, rows, network, self.recipe.memory.masked) / 255
                people.append(Candidates(on_grids(real), len(members[:REGRESSED_MEMBERS]), images))
        made = [on_grids(pixels.load(self.memory, one.images, network) / 255) for one in sources]
        return people, [torch.cat(on_one_grid) for on_one_grid in zip(*made, strict=True)]

    def presence(self, evidence: Sequence[Evidence], inside: set[str], model: Embedders) -> Presence:
        """Against all of the memory, carried images too. The others were trained on, as the members were."""
        attacked = (
            one.by_model.photographs[each.rows][each.members :] for one in evidence for each in one.people
        )
        members = [withheld for withheld in attacked if len(withheld)]
        own, seed = self.photographs.by_person, self.recipe.seed
        absent = [person for person in own if person not in inside and len(own[person]) >= ONE_IN]
        others = np.random.default_rng([seed, 12]).permutation(absent)[:SAMPLED_PEOPLE].tolist()
        if not is_measurable(len(members), len(others)):
            return Presence(len(members), len(others), None)
        # Drawn by the members' rule, so that their number gives nobody away.
        shown = [
            divide_photographs(self.photographs, one, seed).withheld[:ATTACKED_PHOTOGRAPHS] for one in others
        ]
        vectors = np.concatenate([*self._embed(model, self.photographs, [*chain(*shown)])])
        rest = sorted(set(range(len(self.memory))).difference(*(one.source.images for one in evidence)))
        known = [one.by_model for one in evidence]
        memories = (
            np.concatenate([*(one.images for one in known), *self._embed(model, self.memory, rest)]),
            np.concatenate(
                [*(one.smoothed for one in known), *self._embed(model, self.memory, rest, smoothed=True)]
            ),
        )
        return presence(memories, members, np.split(vectors, np.cumsum([*map(len, shown)])[:-1]), seed)

    def _embed(
        self, model: Embedders, images: ImageSet, indices: list[int], *, smoothed: bool = False
    ) -> Iterator[Vectors]:
        for at in range(0, len(indices), BATCH_SIZE):
            batch = self._load(images, indices[at : at + BATCH_SIZE])
            yield model(smooth(batch) if smoothed else batch)[0]

    def _load(self, images: ImageSet, indices: list[int]) -> torch.Tensor:
        return self.runtime.pixels(pixels.load(images, indices, self.recipe.network))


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
    memory = as_image_set(built.images)
    sources = sources_of(built, memory)
    copying = linkage = membership = present = None
    if sources:
        examiner = Examiner(set_probe_aside(images, recipe)[0], memory, recipe, runtime)
        untrained = Embedder.from_pretrained(recipe.network, pretrained)
        networks = Embedders([embedder, untrained], runtime)
        extractor = runtime.place(early_layers(recipe.style.perceptual_network, pretrained))
        sample = sample_sources(sources, recipe.seed)
        evidence = [examiner.gather(one, networks, extractor) for one in sample]
        inside = {*built.sources, *memory.by_person}
        present = examiner.presence(evidence, inside, Embedders([embedder], runtime))
        copying = _copying(torch.cat([examiner.likenesses(one) for one in sources]), evidence)
        regression = regression_attack(*examiner.regressed(sample), recipe.seed)
        linkage, membership = _linkage(evidence), _membership(evidence, regression, recipe.seed)
    ceiling, flagged = recipe.memory.max_similarity, bool(copying and copying.copies)
    new = sum(len(one.images) for one in sources)
    notes = list(_notes(built, new, ceiling, copying, membership, present))
    return Audit(
        ceiling,
        flagged,
        new,
        built.people_left_out,
        copying,
        linkage,
        membership,
        notes,
        presence=present,
        people_per_image=min((len(one.members) for one in sources), default=1),
    )


def _copying(likenesses: torch.Tensor, evidence: Sequence[Evidence]) -> Copying:
    memory, photographs = map(summarise, zip(*(one.resemblance for one in evidence), strict=True))
    assert memory, "every source has an image"
    return Copying(
        int((likenesses > COPY_SSIM).sum()), round(likenesses.max().item(), 3), memory, photographs
    )


def _linkage(evidence: Sequence[Evidence]) -> Linkage:
    people = [len(one.people) for one in evidence]

    def rate(sources: Sequence[Embedded]) -> float:
        images, smoothed, photographs = zip(*sources, strict=True)
        return max(linkage_rate(images, photographs, people), linkage_rate(smoothed, photographs, people))

    by_model, by_pretrained = [one.by_model for one in evidence], [one.by_pretrained for one in evidence]
    chance = chance_rate([one.images for one in by_model], [one.photographs for one in by_model], people)
    return Linkage(rate(by_model), rate(by_pretrained), chance, sum(people))


def _membership(evidence: Sequence[Evidence], regression: Attack | None, seed: int) -> Membership:
    def suspicions(scores_of: Callable[[Evidence], Vectors]) -> list[Suspicion]:
        everyone = (
            Suspicion(scores_of(one)[each.rows], each.members) for one in evidence for each in one.people
        )
        return [one for one in everyone if len(one.scores) > one.members]

    by_pixels, by_embedding = (
        suspicions(lambda one: one.pixel_scores),
        suspicions(lambda one: one.by_model.nearness),
    )
    members = sum(one.members for one in by_pixels)
    withheld = sum(len(one.scores) for one in by_pixels) - members
    return Membership(members, withheld, attack(by_pixels, seed), attack(by_embedding, seed), regression)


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
    if built.groups:
        fewest = min(len(group.sources) for group in built.groups)
        yield f"Each image is a drawn person, in the colours of a group. The smallest has {fewest}."
    else:
        yield "An image is of one person, so expect high linkage: the memory is pseudonymous, not anonymous."
    if membership.by_pixels is None:
        yield f"Membership is not measurable: it takes {FEWEST_PEOPLE} people with five photographs or more."
    elif membership.by_pixels.true_positives is None:
        yield f"True positives are not measurable below {FEWEST_WITHHELD_FOR_A_RATE} withheld photographs."
    if present and present.auc is None:
        yield (
            f"Whether a person went in is not measurable: it takes {FEWEST_PEOPLE} people in the memory and "
            f"{FEWEST_PEOPLE} outside it, each with five photographs or more."
        )
