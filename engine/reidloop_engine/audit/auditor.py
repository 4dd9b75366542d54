"""The audit of a new memory, while its site's photographs are still there."""

from collections.abc import Callable, Iterator, Sequence

import torch

from reidloop_engine.audit.copying import summarise
from reidloop_engine.audit.evidence import Embedded, Evidence, Examiner, sample_sources, sources_of
from reidloop_engine.audit.linkage import chance_rate, linkage_rate
from reidloop_engine.audit.membership import FEWEST_PEOPLE, FEWEST_WITHHELD_FOR_A_RATE, Suspicion, attack
from reidloop_engine.audit.regression import regression_attack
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
from reidloop_engine.index import Vectors
from reidloop_engine.memory.building import BuiltMemory
from reidloop_engine.memory.dynamic import set_probe_aside
from reidloop_engine.memory.memory import as_image_set
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.schema import Recipe
from reidloop_engine.runtime import Runtime, memory_limited_by
from reidloop_engine.style.losses import early_layers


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
        networks = [embedder, Embedder.from_pretrained(recipe.network, pretrained)]
        extractor = runtime.place(early_layers(recipe.style.perceptual_network, pretrained))
        sample = sample_sources(sources, recipe.seed)
        evidence = [examiner.gather(one, networks, extractor) for one in sample]
        present = examiner.presence(evidence, {*built.sources, *memory.by_person}, embedder)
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
        yield f"Each image is a made-up figure, drawn from the colours of a group. The smallest has {fewest}."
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
