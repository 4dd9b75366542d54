"""Making a site's memory from a trained update, at a size that suits the site."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import numpy as np

from reidloop_engine import pixels
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.data.images import decode
from reidloop_engine.data.splits import draw_order
from reidloop_engine.evaluation.metrics import score
from reidloop_engine.memory.condense import Condensed, Condenser
from reidloop_engine.memory.memory import MemoryImage, choose_people, merge
from reidloop_engine.memory.nobody import Group, draw_groups
from reidloop_engine.memory.similarity import likeness_to_person
from reidloop_engine.networks.embedder import Embedder, Identifier
from reidloop_engine.networks.inference import embed
from reidloop_engine.recipes.schema import Recipe
from reidloop_engine.runtime import Runtime

PROBE_PEOPLE = 25  # the same at every site, or the scores would not compare


# Dynamic memory (Pr2R, section VII-C): an easy site gets less of it, and a hard one more.


class Difficulty(NamedTuple):
    score: float  # mAP on the probe
    share: float  # of the recipe's number of people that the site's memory got


def set_probe_aside(images: ImageSet, recipe: Recipe) -> tuple[ImageSet, ImageSet | None]:
    """What to train on, and the probe of dynamic memory: none from tracks, or where people are too few."""
    own = images.by_person
    crossing = [person for person in own if len({images.labels[i].camera for i in own[person]}) > 1]
    if not recipe.memory.dynamic or images.by_track or len(crossing) < 2 * PROBE_PEOPLE:
        return images, None
    probed = set(
        sorted(crossing, key=draw_order)[:PROBE_PEOPLE]
    )  # by id, so later footage holds out the same
    return images.only(own.keys() - probed), images.only(probed)


def probe_score(embedder: Embedder, probe: ImageSet, runtime: Runtime) -> float:
    """Every image is a query, against those from other cameras."""
    decoded = (decode(probe.read(index)) for index in range(len(probe)))
    vectors = embed(embedder, decoded, runtime)
    return score(vectors, probe.labels, vectors, probe.labels).map


def rate_difficulty(probed: float, earlier: Collection[Difficulty]) -> Difficulty:
    if earlier and all(probed > site.score for site in earlier):
        return Difficulty(probed, 0.5)
    if all(probed < site.score for site in earlier) and any(site.share < 1 for site in earlier):
        return Difficulty(probed, 1.5)
    return Difficulty(probed, 1.0)


@dataclass(frozen=True)
class BuiltMemory:
    images: list[MemoryImage]  # the new ones, and then those carried over from the site's earlier memory
    sources: dict[str, list[int]]  # for each person with new images, the photographs whose pixels are in them
    people_left_out: int  # for whom no image passed the ceiling
    difficulty: Difficulty | None
    figures: dict[str, float]
    groups: list[Group] = field(default_factory=list)  # of a memory of nobody, in the order of its new images


def build_memory(
    images: ImageSet,
    checkpoints: Sequence[Identifier],
    recipe: Recipe,
    runtime: Runtime,
    earlier: Sequence[MemoryImage] = (),
    earlier_ceiling: float | None = None,
    other_sites: Collection[Difficulty] = (),
    progress: Callable[[float], None] = lambda _: None,
) -> BuiltMemory:
    """`images` is the site's whole training split. `sources` indexes what `set_probe_aside` leaves of it."""
    trained, probe = set_probe_aside(images, recipe)
    difficulty = None
    if probe is not None:
        difficulty = rate_difficulty(probe_score(checkpoints[-1].embedder, probe, runtime), other_sites)
    budget = round(recipe.memory.people * (difficulty.share if difficulty else 1))
    earlier = _still_allowed(earlier, earlier_ceiling, images, recipe)
    if not recipe.memory.is_of_people:
        return _of_nobody(trained, budget, earlier, recipe, difficulty, progress)
    people = choose_people(trained, budget, earlier, recipe.seed)
    batches: list[Condensed] = []
    for batch in Condenser(trained, checkpoints, recipe, runtime).run(people):
        batches.append(batch)
        progress(min(1.0, len(batches) * recipe.memory.people_per_batch / len(people)))
    sources = {person: own for batch in batches for person, own in batch.sources.items()}
    figures = {
        name: round(fmean(getattr(batch, name) for batch in batches), 2)
        for name in ("pixel_change", "distance_before", "distance_after")
    }
    return BuiltMemory(
        merge([image for batch in batches for image in batch.images], earlier, budget),
        sources,
        len(people) - len(sources),
        difficulty,
        figures
        | {name: sum(getattr(batch, name) for batch in batches) for name in ("too_similar", "blurred")},
    )


def _of_nobody(
    images: ImageSet,
    budget: int,
    earlier: Sequence[MemoryImage],
    recipe: Recipe,
    difficulty: Difficulty | None,
    progress: Callable[[float], None],
) -> BuiltMemory:
    """The earlier memory keeps up to half of the budget, and each of its groups a share of that."""
    each = recipe.memory.images_per_person
    places = np.linspace(0, len(earlier), min(len(earlier), each * (budget // 2)), endpoint=False, dtype=int)
    drawn = draw_groups(images, budget - len(places) // each, recipe, progress)
    groups = [group for group in drawn if group.images]
    return BuiltMemory(
        [*(image for group in groups for image in group.images), *(earlier[place] for place in places)],
        {person: own for group in groups for person, own in group.sources.items()},
        sum(len(group.sources) for group in drawn if not group.images),
        difficulty,
        {"too_similar": sum(group.too_similar for group in drawn), "blurred": 0},
        groups,
    )


def _still_allowed(
    earlier: Sequence[MemoryImage], made_under: float | None, images: ImageSet, recipe: Recipe
) -> Sequence[MemoryImage]:
    """A whole memory is of people or of nobody, and under its ceiling, with what it carries over."""
    earlier = [one for one in earlier if bool(one.person_id) == recipe.memory.is_of_people]
    ceiling = recipe.memory.max_similarity
    if ceiling is None:
        return earlier
    if made_under is None or made_under > ceiling:
        return []

    def passes(image: MemoryImage) -> bool:
        if image.person_id not in images.by_person:
            return True
        stored = pixels.stack([decode(image.png)], recipe.network) / 255
        return likeness_to_person(stored, images, image.person_id, recipe).item() <= ceiling

    return [image for image in earlier if passes(image)]
