"""What one update learns from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.recipes.schema import Recipe
from reidloop_engine.style.network import StyleModel


class Person(NamedTuple):
    label: int
    images: ImageSet
    indices: list[int]


@dataclass(frozen=True)
class Task:
    recipe: Recipe
    domain: str
    images: ImageSet
    style: StyleModel | None = None
    memories: Mapping[str, ImageSet] = field(default_factory=dict)
    previous_style: StyleModel | None = None

    @cached_property
    def new_people(self) -> list[Person]:
        """They take the classifier's first rows in the order of their ids, which condensation relies on."""
        return [Person(label, self.images, own) for label, own in enumerate(self.images.by_person.values())]

    @cached_property
    def remembered_people(self) -> list[Person]:
        """Ids belong to a domain. In the new footage's own domain they carry over."""
        labels = {(self.domain, person): label for label, person in enumerate(self.images.by_person)}
        return [
            Person(labels.setdefault((domain, person), len(labels)), memory, own)
            for domain, memory in self.memories.items()
            for person, own in memory.by_person.items()
            if self.recipe.replay.weight
        ]

    @property
    def classes(self) -> int:
        return 1 + max(person.label for person in self.new_people + self.remembered_people)
