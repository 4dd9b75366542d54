"""The score stage, which scores one version on one site's kept evaluation set."""

from dataclasses import replace

from sqlalchemy import select

from reidloop_engine.data.image_set import ImageSet, Label
from reidloop_engine.evaluation.diagnosis import diagnose, score_people
from reidloop_engine.evaluation.evaluate import embed_set, score_images
from reidloop_engine.evaluation.metrics import score_interval, shortened
from reidloop_engine.runtime import Runtime
from reidloop_engine.search import Vectors
from reidloop_engine.search.map_fitting import rows_to_measure
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.models.schemas import ConfirmedPairs, IntervalView
from reidloop_services.models.scores import (
    IS_KEPT,
    SCORE,
    SCORING,
    Measured,
    ScoringResult,
    diagnosed_sets,
    keep_score,
)
from reidloop_services.models.serving import load_version
from reidloop_services.sites.evaluation_sets import open_evaluation_set, track_names
from reidloop_services.sites.tables import EvaluationSet

HOW_PAIRS_WERE_CHOSEN = (
    "A model proposed these pairs of held-out tracks, and an operator confirmed them. Pairs that it missed "
    "are not among them, so the score runs high, above all for versions like the one that proposed them."
)


def measure(found: EvaluationSet, images: ImageSet, vectors: Vectors) -> Measured:
    scores, diagnosis = score_images(images, vectors), diagnose(images, vectors, by_camera=found.has_cameras)
    pairs, sample = _on_pairs(found, images, vectors), vectors[rows_to_measure(images)]
    return Measured(scores, score_interval(diagnosis.people), diagnosis, pairs, sample)


def _on_pairs(found: EvaluationSet, images: ImageSet, vectors: Vectors) -> ConfirmedPairs | None:
    """The first crop of each confirmed track seeks its partner's crops among all the other tracks'."""
    if not found.confirmed:
        return None
    person_of = {name: pair[0] for pair in found.confirmed for name in pair}
    firsts = {own[0] for own in images.by_track.values()}
    labels = [  # With its name as its camera, a track is left out of its own search.
        Label(person_of.get(name, ""), name, "query" if index in firsts else "gallery")
        for index, name in enumerate(track_names(images, found))
    ]
    people = score_people(replace(images, labels=labels), vectors)
    return ConfirmedPairs(
        score=shortened(sum(one.score for one in people) / len(people)),
        interval=IntervalView.model_validate(score_interval(people)),
        note=HOW_PAIRS_WERE_CHOSEN,
    )


def run_score(attempt: Attempt) -> None:
    number, part = SCORING.request_of(attempt.job).version, SCORE.output_of(attempt.stage)
    kept = select(EvaluationSet).where(IS_KEPT, EvaluationSet.domain_id == part.domain_id)
    with attempt.db.read() as session:
        found = session.scalar(kept)
        is_known = found is not None and found.id in diagnosed_sets(session, number)
    measured = _measure(attempt, number, found) if found and not is_known else None
    with attempt.write() as (session, stage):
        if (latest := session.scalar(kept)) and not (found and found.id == latest.id):
            scheduler.requeue(stage)  # an erasure or new footage has replaced the set
            return
        result = SCORING.result_of(stage.job) or ScoringResult(model_version=number, scored=[])
        if latest and measured:
            keep_score(session, number, latest.id, measured)
        if latest and (measured or is_known):
            result.scored = sorted({*result.scored, part.site})
        SCORING.conclude(stage.job, result)
        scheduler.end_stage(stage, "succeeded" if latest and measured else "skipped")


def _measure(attempt: Attempt, number: int, found: EvaluationSet) -> Measured | None:
    with open_evaluation_set(attempt.context, found.id) as images:
        if images is None:
            return None
        embedder = load_version(attempt.context, number)
        return measure(found, images, embed_set(embedder, images, Runtime.detect(), attempt.progress))
