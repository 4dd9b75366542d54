"""Some photographs stay out of condensation, so that the audit can try to tell them from the rest."""

from typing import NamedTuple

import numpy as np

from reidloop_engine.data.image_set import ImageSet

ONE_IN = 5


class Photographs(NamedTuple):
    """One person's, each list in random order."""

    usable: list[int]
    withheld: list[int]


def divide_photographs(images: ImageSet, person: str, seed: int) -> Photographs:
    own = images.by_person[person]
    drawn = np.random.default_rng([seed, 4, own[0]]).permutation(own).tolist()
    withheld = len(own) // ONE_IN
    return Photographs(drawn[withheld:], drawn[:withheld])
