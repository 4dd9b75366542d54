"""Training images that do not look like the rest of their person."""

from collections.abc import Sequence

import numpy as np

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.data.images import decode
from reidloop_engine.data.listing import LabelReview, Suspect
from reidloop_engine.data.splits import draw_order
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import embed
from reidloop_engine.recipes.schema import TrainRecipe
from reidloop_engine.runtime import Runtime
from reidloop_engine.search import Vectors, unit_rows

SHARE_OF_TRAINING = 0.1  # of the images that training saw; embedding one costs a third of training on it
FEWEST_CHECKED, MOST_CHECKED = 256, 50_000
FEWEST_IMAGES = 3  # of two images that differ, either could be the wrong one
OUTLIER_DEVIATIONS = 3
MAD_TO_DEVIATION = 1.4826
MAX_SUSPECTS = 200


def review_budget(train: TrainRecipe, steps: int) -> int:
    seen = steps * train.people_per_batch * train.images_per_person
    return min(MOST_CHECKED, max(FEWEST_CHECKED, round(SHARE_OF_TRAINING * seen)))


def review_labels(embedder: Embedder, images: ImageSet, budget: int, runtime: Runtime) -> LabelReview:
    """Checks whole people, drawn by id, until `budget` images are spent. The set must have its paths."""
    each = budget // 8 if len(images) > budget else budget  # one long track must not take it all
    chosen: list[int] = []
    for person in sorted(images.by_person, key=draw_order):
        own = images.by_person[person][:each]
        if len(own) >= FEWEST_IMAGES and len(chosen) + len(own) <= budget:
            chosen += own
    vectors = embed(embedder, (decode(images.read(index)) for index in chosen), runtime)
    people = [images.labels[index].person_id for index in chosen]
    suspects = find_suspects(vectors, people, [images.paths[index] for index in chosen])
    return LabelReview(len(chosen), len(images), suspects)


def find_suspects(vectors: Vectors, people: Sequence[str], paths: Sequence[str]) -> list[Suspect]:
    """Images unusually far from their person's other images, and nearer someone else's. The worst first."""
    if len(names := sorted(set(people))) < 2:
        return []
    number_of = {name: number for number, name in enumerate(names)}
    labels = np.array([number_of[person] for person in people])
    sums = np.zeros((len(names), vectors.shape[1]), np.float32)
    np.add.at(sums, labels, vectors)
    own = np.einsum("nd,nd->n", vectors, unit_rows(sums[labels] - vectors))
    usual = np.median(own)
    floor = usual - OUTLIER_DEVIATIONS * MAD_TO_DEVIATION * np.median(np.abs(own - usual))
    centres, suspects = unit_rows(sums), []
    for index in np.flatnonzero(own < floor).tolist():
        others = centres @ vectors[index]
        others[labels[index]] = -np.inf
        if others[nearest := int(others.argmax())] > own[index]:
            similarity, rival = round(float(own[index]), 3), round(float(others[nearest]), 3)
            suspects.append(Suspect(paths[index], people[index], similarity, names[nearest], rival))
    return sorted(suspects, key=lambda one: one.similarity - one.nearest_similarity)[:MAX_SUSPECTS]
