"""What one update learns from, whether that is one site or several."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.errors import DataError
from reidloop_engine.linking.site import Answers, has_unnamed_tracks
from reidloop_engine.networks.embedder import Embedder, Identifier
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
    sources: Sequence[int] = ()  # in multi-source training, each new person's site, numbered from 0
    answers: Answers = field(default_factory=dict)  # they bind the linking of its tracks
    source_names: Sequence[str] = ()  # of those sites, where their memories may be replayed
    strangers: ImageSet | None = None  # drawn people, who are replayed as a memory of nobody is
    teacher: Embedder | None = None  # the model that a new lineage replaces, of any network

    @cached_property
    def new_people(self) -> list[Person]:
        """They take the classifier's first rows in the order of their ids, which condensation relies on."""
        return [Person(label, self.images, own) for label, own in enumerate(self.images.by_person.values())]

    @cached_property
    def remembered_people(self) -> list[Person]:
        """Ids belong to a domain. In the new footage's own domain they carry over."""
        labels = {self._site_and_id(person): label for label, person in enumerate(self.images.by_person)}
        return [
            Person(labels.setdefault((domain, person), len(labels)), memory, own)
            for domain, memory in self.memories.items()
            for person, own in memory.by_person.items()
            if self.recipe.replay.weight
        ]

    @cached_property
    def figures(self) -> list[tuple[ImageSet, int]]:
        """The memories' images of nobody. They have no label, so only distillation replays them."""
        return [
            (memory, index)
            for memory in filter(None, (*self.memories.values(), self.strangers))
            for index, label in enumerate(memory.labels)
            if not label.person_id and self.recipe.replay.weight and self.recipe.replay.feature_distillation
        ]

    @cached_property
    def classes(self) -> int:
        return 1 + max(person.label for person in self.new_people + self.remembered_people)

    @property
    def class_domains(self) -> list[int]:
        """DEX's domain for each class. All earlier sites count as one, or steps would slow with each."""
        new = list(self.sources) or [0] * len(self.new_people)
        return new + [max(new) + 1] * (self.classes - len(new))

    def _site_and_id(self, person: str) -> tuple[str, str]:
        if not self.source_names:
            return self.domain, person
        number, _, own_id = person.partition("/")
        return self.source_names[int(number)], own_id


def multi_source_task(recipe: Recipe, sites: Sequence[ImageSet]) -> Task:
    """Several sites at once. Equal ids in two of them are two people."""
    rows = [(number, index) for number, site in enumerate(sites) for index in range(len(site))]
    labels = [
        label._replace(person_id=label.person_id and f"{number}/{label.person_id}")
        for number, site in enumerate(sites)
        for label in site.labels
    ]
    images = ImageSet(labels, lambda row: sites[rows[row][0]].read(rows[row][1]))
    return Task(recipe, "", images, sources=[rows[own[0]][0] for own in images.by_person.values()])


# Several sites in one training run, and each one's share of what it leaves.


def joined(task: Task, sites: Mapping[str, ImageSet]) -> Task:
    """The task, with these sites' images in place of its own."""
    for name, images in sites.items():
        if has_unnamed_tracks(images):
            raise DataError(f"{name} has tracks without person ids, so learn it in an update of its own.")
    whole = multi_source_task(task.recipe, list(sites.values()))
    return replace(task, images=whole.images, sources=whole.sources, source_names=list(sites))


def with_rows_first(checkpoint: Identifier, first_row: int) -> Identifier:
    """Condensation expects its site's people in the classifier's first rows. No loss minds the order."""
    turned = copy.deepcopy(checkpoint)
    turned.classifier.weight.data = turned.classifier.weight.data.roll(-first_row, 0)
    return turned
