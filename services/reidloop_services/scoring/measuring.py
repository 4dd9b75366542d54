"""All that is kept of one model on one evaluation set."""

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.evaluation.diagnosis import diagnose
from reidloop_engine.evaluation.evaluate import score_images
from reidloop_engine.evaluation.metrics import score_interval
from reidloop_engine.search import Vectors
from reidloop_services.domains.tables import EvaluationSet
from reidloop_services.scoring.records import Measured


def measure(found: EvaluationSet, images: ImageSet, vectors: Vectors) -> Measured:
    scores, diagnosis = score_images(images, vectors), diagnose(images, vectors, by_camera=found.has_cameras)
    return Measured(scores, score_interval(diagnosis.people), diagnosis)
