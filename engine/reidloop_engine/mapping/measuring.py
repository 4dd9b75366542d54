"""What a pair of maps costs on an evaluation set."""

from dataclasses import dataclass

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.data.listing import Row
from reidloop_engine.data.splitting import cap_evaluation
from reidloop_engine.evaluation.evaluate import score_images
from reidloop_engine.index import Vectors
from reidloop_engine.mapping.maps import MapPair

MEASURED_IMAGES = 2000  # the old version must embed them again at every update


@dataclass(frozen=True)
class MapScores:
    """mAP or the label-free score, all on the same images."""

    old: float
    new: float
    forward: float  # the new version's queries, on the old one's gallery
    backward: float


def measure_maps(maps: MapPair, images: ImageSet, old: Vectors, new: Vectors) -> MapScores:
    return MapScores(
        old=score_images(images, old).map,
        new=score_images(images, new).map,
        forward=score_images(images, new, maps.forward(old)).map,
        backward=score_images(images, old, maps.backward(new)).map,
    )


def rows_to_measure(images: ImageSet) -> list[int]:
    """A small set whole. Of a large one, as many people as fit."""
    if images.is_held_out_tracks:  # ingest holds out no more than that
        return list(range(len(images)))
    rows = [Row(str(index), *label) for index, label in enumerate(images.labels)]
    return sorted(int(row.path) for row in cap_evaluation(rows, MEASURED_IMAGES))
