"""Linking the tracks of one upload into people, from its images, cameras and times."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import isqrt
from typing import NamedTuple

import numpy as np

from reidloop_engine.data.image_set import ImageSet, Track
from reidloop_engine.errors import DataError
from reidloop_engine.linking.clustering import link
from reidloop_engine.linking.constraints import Certainties, Pair, Times
from reidloop_engine.search import Ids, Vectors

FORMAT = 1
Answers = Mapping[tuple[str, str], bool]  # by two tracks' keys: whether an operator saw one person

FRAMES_A_RECORDING = 2**32  # recordings are laid this far apart on their camera's clock

FEWEST_CROSSING = 0.2  # the share of tracks that must be linked across cameras for the rest to sit out
PROPOSALS = 200


# A site's tracks as linked people, in the form that training, the memory and an operator take.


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


class Passage(NamedTuple):
    """A track, or else a labelled person's images from one camera."""

    track: Track | None
    camera: str
    person_id: str
    indices: list[int]

    @property
    def key(self) -> str:
        return self.track.key if self.track else ""


def passages_of(images: ImageSet) -> list[Passage]:
    untracked = defaultdict(list)
    for index, (label, track) in enumerate(zip(images.labels, images.tracks, strict=True)):
        if track is None:
            untracked[label.camera, label.person_id].append(index)
    return [
        *(
            Passage(one, one.camera, images.labels[own[0]].person_id, own)
            for one, own in images.by_track.items()
        ),
        *(Passage(None, camera, person, own) for (camera, person), own in untracked.items()),
    ]


def cameras_and_times(passages: Sequence[Passage]) -> tuple[Ids, Times]:
    cameras = np.unique([one.camera for one in passages], return_inverse=True)[1]
    times, recordings = np.full((len(passages), 2), np.nan), dict[str, int]()
    for row, one in enumerate(passages):
        if one.track and (span := one.track.span):
            start = FRAMES_A_RECORDING * recordings.setdefault(one.track.recording, len(recordings))
            times[row] = start + span[0], start + span[-1]
    return cameras, times


def spread(indices: list[int], count: int, turn: int = 0) -> list[int]:
    """`count` of them, evenly apart, and others at each turn."""
    count = min(count, len(indices))
    return [indices[(turn + place * len(indices) // count) % len(indices)] for place in range(count)]


def link_site(
    images: ImageSet, passages: Sequence[Passage], vectors: Vectors, answers: Answers, seed: int
) -> Links:
    """`vectors` has a row for each passage. Answers about tracks that are gone are passed over."""
    row_of = {one.key: row for row, one in enumerate(passages) if one.track}
    said = {(row_of[a], row_of[b]): same for (a, b), same in answers.items() if a in row_of and b in row_of}
    certain = Certainties(
        {row: one.person_id for row, one in enumerate(passages) if one.person_id},
        [pair for pair, same in said.items() if same],
        [pair for pair, same in said.items() if not same],
    )
    groups = defaultdict(list)
    for row, group in enumerate(link(vectors, *cameras_and_times(passages), certain).tolist()):
        groups[group].append(row)
    trained = _worth_training_on(list(groups.values()), passages)

    people: dict[str, str] = {}
    for own in ([passages[row] for row in rows] for rows in trained):
        given = max(one.person_id for one in own)
        person = given or made_id(own[0].key, images.read(own[0].indices[0]))
        people |= {one.key: person for one in own if not one.person_id}

    def is_open(first: int, second: int) -> bool:
        one, other = passages[first], passages[second]
        is_known = (one.person_id and other.person_id) or (first, second) in said or (second, first) in said
        return bool(one.track and other.track and not is_known)

    drawn = (pair for pair in _random_pairs(trained, seed) if is_open(*pair))
    proposals = [
        Proposal(passages[a].key, passages[b].key, round(float(vectors[a] @ vectors[b]), 3))
        for a, b in islice(drawn, PROPOSALS)
    ]
    return Links(people, proposals)


def _worth_training_on(groups: list[list[int]], passages: Sequence[Passage]) -> list[list[int]]:
    """Training on people whom one camera alone sees teaches the cameras, unless there is little else."""
    crossing = [
        rows
        for rows in groups
        if len({passages[row].camera for row in rows}) > 1 or any(passages[row].person_id for row in rows)
    ]
    unnamed = sum(not one.person_id for one in passages)
    linked = sum(not passages[row].person_id for rows in crossing for row in rows)
    enough = len(crossing) > 1 and linked >= FEWEST_CROSSING * unnamed
    return crossing if enough else groups


def _random_pairs(groups: Sequence[list[int]], seed: int) -> Iterator[Pair]:
    """Each pair of one group is as likely as any other, so that answers estimate the precision of all."""
    sizes = np.array([len(rows) for rows in groups])
    ends = np.cumsum(sizes * (sizes - 1) // 2)
    random = np.random.default_rng([seed, 10])
    for number in random.choice(ends[-1], min(ends[-1], 100 * PROPOSALS), replace=False).tolist():
        group = int(np.searchsorted(ends, number, side="right"))
        place = int(ends[group]) - 1 - number  # pairs are counted (1, 0), (2, 0), (2, 1), (3, 0), ...
        later = (1 + isqrt(1 + 8 * place)) // 2
        yield groups[group][place - later * (later - 1) // 2], groups[group][later]
