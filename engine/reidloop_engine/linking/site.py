"""Linking the tracks of one upload into people, from its images, cameras and times."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from math import ceil, isqrt
from typing import Literal, NamedTuple

import numpy as np

from reidloop_engine.data.image_set import ImageSet, Track
from reidloop_engine.errors import DataError
from reidloop_engine.linking.clustering import link
from reidloop_engine.linking.constraints import Certainties, Pair, Times, are_beside
from reidloop_engine.linking.similarity import centre_cameras, measure_margins
from reidloop_engine.search import Ids, Vectors

FORMAT = 2  # format 1 proposed a random sample alone
Answers = Mapping[tuple[str, str], bool]  # by two tracks' keys: whether an operator saw one person

FRAMES_A_RECORDING = 2**32  # recordings are laid this far apart on their camera's clock

FEWEST_CROSSING = 0.2  # the share of tracks that must be linked across cameras for the rest to sit out

Reason = Literal["doubtful", "near_miss", "sample", "held_out"]  # why an operator is asked about a pair
MOST_PROPOSALS: dict[Reason, int] = {"doubtful": 70, "near_miss": 50, "sample": 30, "held_out": 50}
OF_EVERY_TEN: dict[Reason, int] = {"doubtful": 5, "near_miss": 3, "sample": 1, "held_out": 1}
SAMPLED_SHARE = 0.2  # of a small site's links, whose doubtful ones would otherwise wait in the sample
DRAWN_LINKS = 20_000
COMPARED_TRACKS = 10_000  # so that choosing the questions costs a large site little beside its linking
LONE_TRACK = 0.04  # added to a near miss's margin, since a track with no link is likelier to lack one


# A site's tracks as linked people, in the form that training, the memory and an operator take.


class Proposal(NamedTuple):
    """Two tracks, by their keys, that an operator is asked about."""

    first: str
    second: str
    similarity: float
    reason: Reason = "sample"


class Origin(NamedTuple):
    tracks: list[str]
    model_labelled: bool


@dataclass(frozen=True)
class Links:
    people: Mapping[str, str]  # by the key of each unnamed track that is trained on: a given id or a made one
    proposals: Sequence[Proposal] = ()  # in the order to answer them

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
    return Links(
        people, _Questions(passages, vectors, answers).about_links([*groups.values()], trained, seed)
    )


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


# Choosing the pairs that an operator is asked about. An answer teaches only where the model was wrong.


def propose_held_out(passages: Sequence[Passage], vectors: Vectors, answers: Answers) -> list[Proposal]:
    """Return the pairs of held-out tracks that are likeliest to be one person, to make a test set of."""
    questions = _Questions(passages, vectors, answers)
    confirmed = {key for pair, same in answers.items() if same for key in pair}
    margins = questions.margins([row for row, one in enumerate(passages) if one.key not in confirmed])
    likely = sorted(questions.linkable(margins), key=lambda pair: -margins[pair])
    return questions.proposals("held_out", _each_track_once(likely))


def in_review_order(proposals: Iterable[Proposal]) -> list[Proposal]:
    """Interleave the reasons, so that a review which stops at any point has served each of them."""
    seen = Counter[Reason]()

    def turn(proposal: Proposal) -> float:
        seen[proposal.reason] += 1
        return (seen[proposal.reason] - 0.5) / OF_EVERY_TEN[proposal.reason]

    return sorted(proposals, key=turn)


@dataclass(frozen=True)
class _Questions:
    passages: Sequence[Passage]
    vectors: Vectors
    answers: Answers

    def about_links(self, groups: list[list[int]], trained: list[list[int]], seed: int) -> list[Proposal]:
        """The sample is drawn before the doubtful links are picked, so that they do not bias it."""
        drawn = [pair for pair in _random_pairs(trained, seed) if self._is_open(pair)]
        sample = self.proposals("sample", drawn[: ceil(SAMPLED_SHARE * len(drawn))])
        shuffled = (groups[number] for number in np.random.default_rng([seed, 11]).permutation(len(groups)))
        compared = set(islice(chain.from_iterable(shuffled), COMPARED_TRACKS))
        margins = self.margins(sorted(compared))
        doubtful = sorted(
            filter(compared.issuperset, drawn[len(sample) :]),
            key=lambda pair: (margins.get(pair, -np.inf), self._similarity(pair)),
        )
        return in_review_order(
            self.proposals("doubtful", _each_track_once(doubtful))
            + self.proposals("near_miss", _each_track_once(self._near_misses(groups, margins)))
            + sample
        )

    def margins(self, rows: list[int]) -> dict[Pair, float]:
        """Return the margin of each pair of neighbours among these rows, which must ascend."""
        if len(rows) < 2:
            return {}
        cameras = cameras_and_times([self.passages[row] for row in rows])[0]
        centred = centre_cameras(self.vectors[rows], cameras, np.ones(len(rows), np.float32))
        first, second, values, _ = measure_margins(centred, cameras)
        pairs = np.array(rows)[np.sort([first, second], axis=0)].T.tolist()
        return {(one, other): value for (one, other), value in zip(pairs, values.tolist(), strict=True)}

    def linkable(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        """Keep the open pairs that cross cameras or, on a site of one camera, that share no frame."""
        cameras, times = cameras_and_times(self.passages)
        first, second = np.array([*filter(self._is_open, pairs)], np.int64).reshape(-1, 2).T
        kept = (
            cameras[first] != cameras[second] if cameras.any() else ~are_beside(cameras, times, first, second)
        )
        return zip(first[kept].tolist(), second[kept].tolist(), strict=True)

    def proposals(self, reason: Reason, pairs: Iterable[Pair]) -> list[Proposal]:
        return [
            Proposal(self.passages[pair[0]].key, self.passages[pair[1]].key, self._similarity(pair), reason)
            for pair in islice(pairs, MOST_PROPOSALS[reason])
        ]

    def _near_misses(self, groups: list[list[int]], margins: Mapping[Pair, float]) -> Iterator[Pair]:
        """Give one pair for each two groups that were nearly joined, and that nothing has told apart."""
        group_of = {row: number for number, rows in enumerate(groups) for row in rows}
        by_key = {self.passages[row].key: number for row, number in group_of.items()}
        named = {number for row, number in group_of.items() if self.passages[row].person_id}
        settled = {frozenset(map(by_key.get, pair)) for pair in self.answers}

        def promise(pair: Pair) -> float:
            return margins[pair] + LONE_TRACK * sum(len(groups[group_of[row]]) == 1 for row in pair)

        for pair in sorted(self.linkable(margins), key=promise, reverse=True):
            both = frozenset(group_of[row] for row in pair)
            if len(both) == 2 and both not in settled and not both <= named:
                settled.add(both)
                yield pair

    def _is_open(self, pair: Pair) -> bool:
        one, other = (self.passages[row] for row in pair)
        is_answered = (one.key, other.key) in self.answers or (other.key, one.key) in self.answers
        return bool(one.track and other.track and not is_answered and not (one.person_id and other.person_id))

    def _similarity(self, pair: Pair) -> float:
        return round(float(self.vectors[pair[0]] @ self.vectors[pair[1]]), 3)


def _each_track_once(pairs: Iterable[Pair]) -> Iterator[Pair]:
    """One answer about a stray track says what the next few would."""
    asked: set[int] = set()
    for pair in pairs:
        if asked.isdisjoint(pair):
            asked.update(pair)
            yield pair


def _random_pairs(groups: Sequence[list[int]], seed: int) -> Iterator[Pair]:
    """Each pair of one group is as likely as any other, so that answers estimate the precision of all."""
    sizes = np.array([len(rows) for rows in groups])
    ends = np.cumsum(sizes * (sizes - 1) // 2)
    random = np.random.default_rng([seed, 10])
    for number in random.choice(ends[-1], min(ends[-1], DRAWN_LINKS), replace=False).tolist():
        group = int(np.searchsorted(ends, number, side="right"))
        place = int(ends[group]) - 1 - number  # pairs are counted (1, 0), (2, 0), (2, 1), (3, 0), ...
        later = (1 + isqrt(1 + 8 * place)) // 2
        yield groups[group][place - later * (later - 1) // 2], groups[group][later]
