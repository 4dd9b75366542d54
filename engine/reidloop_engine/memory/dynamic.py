"""Dynamic memory (Pr2R, section VII-C): an easy site gets less of it, and a hard one more."""

from collections.abc import Collection
from typing import NamedTuple

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.data.images import decode
from reidloop_engine.data.splitting import draw_order
from reidloop_engine.evaluation.metrics import score
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.inference import embed
from reidloop_engine.recipes.schema import Recipe
from reidloop_engine.runtime import Runtime

PROBE_PEOPLE = 25  # the same at every site, or the scores would not compare


class Difficulty(NamedTuple):
    score: float  # mAP on the probe
    share: float  # of the recipe's number of people that the site's memory got


def set_probe_aside(images: ImageSet, recipe: Recipe) -> tuple[ImageSet, ImageSet | None]:
    """What to train on, and the probe of dynamic memory: none from tracks, or where people are too few."""
    own = images.by_person
    crossing = [person for person in own if len({images.labels[i].camera for i in own[person]}) > 1]
    if not recipe.memory.dynamic or images.by_track or len(crossing) < 2 * PROBE_PEOPLE:
        return images, None
    probed = set(
        sorted(crossing, key=draw_order)[:PROBE_PEOPLE]
    )  # by id, so later footage holds out the same
    return images.only(own.keys() - probed), images.only(probed)


def probe_score(embedder: Embedder, probe: ImageSet, runtime: Runtime) -> float:
    """Every image is a query, against those from other cameras."""
    decoded = (decode(probe.read(index)) for index in range(len(probe)))
    vectors = embed(runtime.place(embedder).eval(), decoded, runtime)
    return score(vectors, probe.labels, vectors, probe.labels).map


def rate_difficulty(probed: float, earlier: Collection[Difficulty]) -> Difficulty:
    if earlier and all(probed > site.score for site in earlier):
        return Difficulty(probed, 0.5)
    if all(probed < site.score for site in earlier) and any(site.share < 1 for site in earlier):
        return Difficulty(probed, 1.5)
    return Difficulty(probed, 1.0)
