"""A site's tracks as linked people, in the form that training, the memory and an operator take."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.errors import DataError

FORMAT = 1
Answers = Mapping[tuple[str, str], bool]  # by two tracks' keys: whether an operator saw one person


class Proposal(NamedTuple):
    """Two tracks, by their keys, that the model took for one person."""

    first: str
    second: str
    similarity: float


class Origin(NamedTuple):
    tracks: list[str]
    model_labelled: bool


@dataclass(frozen=True)
class Links:
    people: Mapping[str, str]  # by the key of each unnamed track that is trained on: a given id or a made one
    proposals: Sequence[Proposal] = ()  # a random sample of the links, in random order

    def apply(self, images: ImageSet) -> ImageSet:
        """The images under the ids that training gives them. Tracks that sit out have none."""
        labels = [
            label._replace(person_id=self.people.get(track.key, label.person_id)) if track else label
            for label, track in zip(images.labels, images.tracks, strict=True)
        ]
        return replace(images, labels=labels)

    def for_the_memory(self, images: ImageSet) -> ImageSet:
        """A link never becomes a person id, so a given person is remembered by labelled images alone."""
        made = {key: person for key, person in self.people.items() if person not in images.by_person}
        return Links(made).apply(images)

    def to_bytes(self) -> bytes:
        return json.dumps({"format": FORMAT, "people": self.people, "proposals": self.proposals}).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Links":
        stored = json.loads(data)
        if stored["format"] > FORMAT:
            raise DataError(f"These links have format {stored['format']}. Upgrade reidloop to read them.")
        return cls(stored["people"], [Proposal(*one) for one in stored["proposals"]])


def has_unnamed_tracks(images: ImageSet) -> bool:
    return any(not images.labels[own[0]].person_id for own in images.by_track.values())


def made_id(first_key: str, first_image: bytes) -> str:
    """Ids carry over between a site's uploads and track keys do not, so the image is part of it."""
    return f"linked-{hashlib.sha256(first_key.encode() + first_image).hexdigest()[:12]}"


def origins(images: ImageSet, links: Links | None) -> dict[str, Origin]:
    """Where each person who can be remembered came from, if from tracks."""
    named, keys = links.for_the_memory(images) if links else images, defaultdict(list)
    for track, own in named.by_track.items():
        if person := named.labels[own[0]].person_id:
            keys[person].append(track.key)
    return {person: Origin(own, person not in images.by_person) for person, own in keys.items()}
