"""Whether a memory image leads back to its person."""

from collections.abc import Sequence

import numpy as np

from reidloop_engine.index import Vectors


def linkage_rate(images: Sequence[Vectors], photographs: Sequence[Vectors], people: Sequence[int]) -> float:
    """In percent. Both hold unit vectors, group by group. `people` counts each group's.

    Where several went into an image, the nearest person is any given one of them only so often.
    """
    image_owners, owners = (
        np.repeat(np.arange(len(vectors)), [len(own) for own in vectors]) for vectors in (images, photographs)
    )
    nearest = (np.concatenate(images) @ np.concatenate(photographs).T).argmax(1)
    return round(100 * float(np.mean((owners[nearest] == image_owners) / np.take(people, image_owners))), 1)


def chance_rate(images: Sequence[Vectors], photographs: Sequence[Vectors], people: Sequence[int]) -> float:
    shares = np.array([len(own) for own in photographs]) / sum(map(len, photographs)) / people
    return round(100 * float(np.average(shares, weights=[len(own) for own in images])), 1)
