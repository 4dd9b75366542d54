"""Linking the tracks of one upload."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from math import isqrt

import numpy as np

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.index import Vectors
from reidloop_engine.linking.certainties import Certainties, Pair
from reidloop_engine.linking.grouping import link
from reidloop_engine.linking.links import Answers, Links, Proposal, made_id
from reidloop_engine.linking.passages import Passage, cameras_and_times

FEWEST_CROSSING = 0.2  # the share of tracks that must be linked across cameras for the rest to sit out
PROPOSALS = 200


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
