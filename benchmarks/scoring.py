"""Scoring a large evaluation set, against a loop that sorts the gallery for each query.

python -m benchmarks.scoring
"""

import resource
import time

import numpy as np
import typer

from reidloop_engine.data.image_set import Label
from reidloop_engine.evaluation.metrics import score
from reidloop_engine.search import Vectors

PEOPLE, CAMERAS, DIMENSION = 3000, 15, 384


def clustered(count: int, seed: int) -> tuple[Vectors, list[Label]]:
    centres = np.random.default_rng(0).standard_normal((PEOPLE, DIMENSION), np.float32)
    random = np.random.default_rng(seed)
    people, cameras = random.integers(PEOPLE, size=count), random.integers(CAMERAS, size=count)
    vectors = centres[people] + 2 * random.standard_normal((count, DIMENSION), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors, [Label(str(person), str(camera)) for person, camera in zip(people, cameras, strict=True)]


def looped_map(
    queries: Vectors, query_labels: list[Label], gallery: Vectors, gallery_labels: list[Label]
) -> float:
    people, cameras = (np.array([int(label[field]) for label in gallery_labels]) for field in (0, 1))
    precisions = []
    for vector, label in zip(queries, query_labels, strict=True):
        order = np.argsort(-(gallery @ vector))
        own = people[order] == int(label.person_id)
        ranks = 1 + np.flatnonzero(own[~(own & (cameras[order] == int(label.camera)))])
        if len(ranks):
            precisions.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
    return 100 * float(np.mean(precisions))


def main(queries: int = 12_000, gallery: int = 82_000) -> None:
    data = (*clustered(queries, 1), *clustered(gallery, 2))
    began = time.perf_counter()
    chunked = score(*data).map
    between, peak = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    looped = looped_map(*data)
    ours, theirs = between - began, time.perf_counter() - between
    typer.echo(f"Chunked: {chunked:.3f} mAP in {ours:.1f} s and {peak:.2f} GB.")
    typer.echo(f"Looped: {looped:.3f} mAP in {theirs:.1f} s, which is {theirs / ours:.1f} times as long.")


if __name__ == "__main__":
    typer.run(main)
