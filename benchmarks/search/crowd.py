"""Any number of vectors that are spread as real embeddings are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from benchmarks.embeddings import Embedded
from reidloop_engine.search import Ids, Vectors

CAMERAS = 100
MEAN_PASSAGES, MEAN_SHOTS = 2, 2  # cameras for each person, and items for each passage
RECIPE = (
    "Each vector is the mean of the real embeddings plus four Gaussian parts, for its person, its camera, "
    "that person's passage of that camera and the shot, brought to unit length. Each part has the "
    f"covariance that it has in the real embeddings. There are {CAMERAS} cameras; a person has "
    f"{MEAN_PASSAGES} passages and a passage {MEAN_SHOTS} shots on average, both geometric. Queries are "
    "passages that are left out, so some are of enrolled people and the others of strangers."
)


class Batch(NamedTuple):
    vectors: Vectors
    person: Ids
    camera: Ids
    passage: Ids


@dataclass(frozen=True)
class Crowd:
    """Each part is the square root of a covariance."""

    mean: Vectors
    person: Vectors
    camera: Vectors
    passage: Vectors
    shot: Vectors

    @classmethod
    def fitted_to(cls, sites: Sequence[Embedded]) -> Self:
        vectors = np.concatenate([site.vectors[site.person_id != ""] for site in sites])
        labels = [
            (f"{number}/{person}", f"{number}/{camera}", f"{number}/{person}/{camera}")
            for number, site in enumerate(sites)
            for person, camera in zip(site.person_id, site.camera, strict=True)
            if person
        ]
        people, cameras, passages = (
            np.unique(one, return_inverse=True)[1] for one in zip(*labels, strict=True)
        )
        mean = vectors.mean(axis=0)
        by_camera = _means(vectors - mean, cameras)[cameras]
        rest = vectors - mean - by_camera
        # The mean of a group carries a share of the spread within it, which each level takes off.
        shot = _within(rest, passages)
        by_passage, owners = _means(rest, passages), people[np.unique(passages, return_index=True)[1]]
        spread = _within(by_passage, owners)
        passage = spread - shot * np.mean(1 / np.bincount(passages))
        person = np.cov(_means(by_passage, owners).T) - spread * np.mean(1 / np.bincount(owners))
        return cls(mean, _root(person), _root(np.cov(by_camera.T)), _root(passage), _root(shot))

    def batches(self, people: int, seed: int = 0) -> Iterator[Batch]:
        """Without end, of that many people each."""
        random = np.random.default_rng(seed)

        def draw(part: Vectors, count: int) -> Vectors:
            return random.standard_normal((count, len(part)), np.float32) @ part

        views, first = self.mean + draw(self.camera, CAMERAS), 0
        while True:
            owner = np.repeat(np.arange(people), random.geometric(1 / MEAN_PASSAGES, people))
            camera = random.integers(CAMERAS, size=len(owner))
            centres = draw(self.person, people)[owner] + views[camera] + draw(self.passage, len(owner))
            passage = np.repeat(np.arange(len(owner)), random.geometric(1 / MEAN_SHOTS, len(owner)))
            vectors = centres[passage] + draw(self.shot, len(passage))
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            yield Batch(vectors, first + owner[passage], camera[passage], passage)
            first += people


def _means(vectors: Vectors, groups: Ids) -> Vectors:
    sums = np.zeros((groups.max() + 1, vectors.shape[1]), np.float32)
    np.add.at(sums, groups, vectors)
    means: Vectors = (sums / np.bincount(groups)[:, None]).astype(np.float32)
    return means


def _within(vectors: Vectors, groups: Ids) -> Vectors:
    deviations = vectors - _means(vectors, groups)[groups]
    covariance: Vectors = deviations.T @ deviations
    return covariance / np.float32(len(vectors) - groups.max() - 1)


def _root(covariance: np.ndarray) -> Vectors:
    variances, directions = np.linalg.eigh(covariance)
    root: Vectors = (directions * np.sqrt(variances.clip(min=0))).T.astype(np.float32)
    return root
