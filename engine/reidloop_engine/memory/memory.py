"""A site's replay memory: who is in it, how new footage joins it, and which photographs stay out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reidloop_engine.data.image_set import ImageSet, Label

ONE_IN = 5


class MemoryImage(NamedTuple):
    person_id: str  # the one person whose photographs went into it; empty if it shows nobody
    png: bytes


def as_image_set(memory: Sequence[MemoryImage]) -> ImageSet:
    return ImageSet([Label(image.person_id) for image in memory], lambda index: memory[index].png)


def choose_people(images: ImageSet, budget: int, earlier: Sequence[MemoryImage], seed: int) -> list[str]:
    """Whom to condense: a seeded draw, those seen by several cameras first.

    People known only from the domain's `earlier` memory keep up to half of the budget.
    """
    only_earlier = {image.person_id for image in earlier} - images.by_person.keys()
    drawn = several_cameras_first(images, shuffled_people(images, seed))
    return drawn[: budget - min(len(only_earlier), budget // 2)]


def shuffled_people(images: ImageSet, seed: int) -> list[str]:
    people = list(images.by_person)
    return [people[index] for index in np.random.default_rng([seed, 3]).permutation(len(people))]


def several_cameras_first(images: ImageSet, people: Sequence[str]) -> list[str]:
    own = images.by_person
    return sorted(people, key=lambda person: len({images.labels[index].camera for index in own[person]}) < 2)


def merge(new: Sequence[MemoryImage], earlier: Sequence[MemoryImage], budget: int) -> list[MemoryImage]:
    """Fill what is left of the budget of people with earlier ones who were not condensed again."""
    renewed = {image.person_id for image in new}
    candidates = dict.fromkeys(image.person_id for image in earlier if image.person_id not in renewed)
    kept = set(list(candidates)[: budget - len(renewed)])
    return [*new, *(image for image in earlier if image.person_id in kept)]


# Some photographs stay out of condensation, so that the audit can try to tell them from the rest.


class Photographs(NamedTuple):
    """One person's, each list in random order."""

    usable: list[int]
    withheld: list[int]


def divide_photographs(images: ImageSet, person: str, seed: int) -> Photographs:
    own = images.by_person[person]
    drawn = np.random.default_rng([seed, 4, own[0]]).permutation(own).tolist()
    withheld = len(own) // ONE_IN
    return Photographs(drawn[withheld:], drawn[:withheld])
