"""Whether the weights alone show who was trained on: they pull that person's photographs together."""

import numpy as np

from reidloop_engine import pixels
from reidloop_engine.audit.presence import area, is_measurable
from reidloop_engine.audit.report import Presence
from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.index import Vectors
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import embed_pixels
from reidloop_engine.runtime import Runtime

SAMPLED_PEOPLE = 80
EACH = 2  # photographs from each of two cameras


def weights_presence(
    trained: ImageSet, held_out: ImageSet, model: Embedder, runtime: Runtime, seed: int
) -> Presence:
    """The attacker holds the very photographs that were trained on. Held-out ones are blurred already."""
    random = np.random.default_rng([seed, 14])
    members, others = (
        _sample(trained, random),
        _sample(held_out.only(held_out.by_person.keys() - trained.by_person.keys()), random),
    )
    if not is_measurable(len(members), len(others)):
        return Presence(len(members), len(others), None)
    model = runtime.place(model).eval()

    def closeness(people: list[tuple[ImageSet, int]], masked: bool) -> Vectors:
        found = []
        for images, first in people:
            batch = runtime.pixels(pixels.load(images, range(len(images)), model.network, masked))
            vectors = embed_pixels(model, batch, runtime)
            found.append((vectors[:first] @ vectors[first:].T).mean().item())
        return np.array(found, np.float32)

    return Presence(len(members), len(others), area(closeness(members, True), closeness(others, False), seed))


def _sample(images: ImageSet, random: np.random.Generator) -> list[tuple[ImageSet, int]]:
    """For people whom two cameras saw: photographs from both, and how many are the first camera's."""
    people: list[tuple[ImageSet, int]] = []
    for person in random.permutation(list(images.by_person)).tolist():
        by_camera: dict[str, list[int]] = {}
        for index in random.permutation(images.by_person[person]).tolist():
            by_camera.setdefault(images.labels[index].camera, []).append(index)
        if len(by_camera) > 1 and len(people) < SAMPLED_PEOPLE:
            first, second, *_ = (own[:EACH] for own in by_camera.values())
            people.append((images.at(first + second), len(first)))
    return people
