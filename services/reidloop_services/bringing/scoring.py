"""The score stage: the model is scored on each site's kept evaluation set, and becomes a version."""

from collections.abc import Sequence
from functools import partial

from sqlalchemy import select

from reidloop_engine.evaluation.calibration import Calibration, strictest
from reidloop_engine.evaluation.evaluate import calibrate_images, embed_set
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.runtime import Runtime
from reidloop_services.bringing.job import BRINGING, READ, BringResult
from reidloop_services.db.base import next_number
from reidloop_services.domains.evaluation_sets import open_evaluation_set
from reidloop_services.domains.tables import EvaluationSet
from reidloop_services.jobs.artifacts import adopt_artifact
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.models.schemas import GateCheck, GateDecision
from reidloop_services.models.tables import Version
from reidloop_services.models.thresholds import calibration_columns
from reidloop_services.recipe_fields import dump_recipe
from reidloop_services.scoring.measuring import measure
from reidloop_services.scoring.records import IS_KEPT, Measured, keep_score
from reidloop_services.webhooks.events import announce_hold

UNJUDGED = "It was brought from a file, so it goes live only when you promote it."
NO_MEMORY = (
    "It has no memory, so updates that go on from it replay nothing of what it knows, and may forget it."
)
NO_MAPS = "It has no maps from other versions, so a gallery without images cannot follow it."
NO_THRESHOLD = "Its match threshold is only an estimate, since no kept evaluation set could measure one."


def run_score(attempt: Attempt) -> None:
    measured, recipe = _measure(attempt), READ.output_of(attempt.job).recipe
    assert recipe
    with attempt.finish() as (session, stage):
        # A site may have been deleted meanwhile.
        left = session.scalars(select(EvaluationSet.id).where(EvaluationSet.id.in_(measured))).all()
        calibration = strictest([found for set_id in left if (found := measured[set_id][1])])
        lacks = [NO_MEMORY, NO_MAPS, *([] if calibration else [NO_THRESHOLD])]
        version = Version(
            version=next_number(session, Version.version),
            job_id=attempt.job.id,
            fresh=True,
            recipe=dump_recipe(recipe),
            weights_key=adopt_artifact(session, attempt.job.id, "weights"),
            **calibration_columns(calibration),
            gate=_held([UNJUDGED, *lacks]).model_dump(),
        )
        session.add(version)
        session.flush()
        for set_id in left:
            keep_score(session, version.version, set_id, measured[set_id][0])
        announce_hold(session, version.version, stage.job_id)
        BRINGING.conclude(stage.job, BringResult(model_version=version.version, promoted=False, lacks=lacks))


def _measure(attempt: Attempt) -> dict[str, tuple[Measured, Calibration | None]]:
    with attempt.db.read() as session:
        kept = session.scalars(select(EvaluationSet).where(IS_KEPT)).all()
    embedder, runtime = Embedder.from_bytes(attempt.store.get(attempt.artifacts["weights"])), Runtime.detect()

    def progress(done: int, share: float) -> None:
        attempt.progress((done + share) / len(kept))

    measured = {}
    for done, one in enumerate(kept):
        with open_evaluation_set(attempt.context, one.id) as images:
            if images is not None:
                vectors = embed_set(embedder, images, runtime, partial(progress, done))
                measured[one.id] = measure(one, images, vectors), calibrate_images(images, vectors, ())
    return measured


def _held(reasons: Sequence[str]) -> GateDecision:
    return GateDecision(passed=False, checks=[GateCheck(passed=False, reason=reason) for reason in reasons])
