"""Vectors of made-up people, each seen by three cameras that all leave their mark."""

import numpy as np

from reidloop_engine.search import unit_rows

CAMERAS = 3


def sightings(people, width=32, shot=0):
    """For each person and camera: a vector, a person id and a camera. Another `shot` sees them anew."""
    marks = np.random.default_rng(0).normal(size=(CAMERAS, width))
    looks = np.array([np.random.default_rng([1, one]).normal(size=width) for one in people])
    noise = np.random.default_rng([2, shot, people[0]]).normal(size=(len(people), CAMERAS, width))
    vectors = unit_rows((looks[:, None] + marks + 0.4 * noise).reshape(-1, width).astype(np.float32))
    labels = [(f"p{one}", f"c{camera}") for one in people for camera in range(CAMERAS)]
    return vectors, labels
