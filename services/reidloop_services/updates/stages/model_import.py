"""The two stages that read and score a model that was trained elsewhere."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sqlalchemy import select

from reidloop_engine.errors import DivergedError, EngineError, WeightsError
from reidloop_engine.evaluation.calibration import Calibration, strictest
from reidloop_engine.evaluation.evaluate import calibrate_images, embed_set
from reidloop_engine.networks import tensor_file
from reidloop_engine.networks.checkpoints import read_checkpoint
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.recipes.named import DEFAULT
from reidloop_engine.recipes.schema import Recipe
from reidloop_engine.runtime import Runtime
from reidloop_services.core.db.base import next_number
from reidloop_services.core.objects import empty_trash
from reidloop_services.core.storage import keys
from reidloop_services.jobs.attempt import Attempt, adopt_artifact, discard_artifacts
from reidloop_services.jobs.tables import Artifact
from reidloop_services.models.graphs import ensure_graph
from reidloop_services.models.recipes import dump_recipe, parse_recipe
from reidloop_services.models.schemas import GateCheck, GateDecision
from reidloop_services.models.score_stage import measure
from reidloop_services.models.scores import IS_KEPT, Measured, keep_score
from reidloop_services.models.service import calibration_columns, lineage_head
from reidloop_services.models.tables import Version
from reidloop_services.sites.evaluation_sets import open_evaluation_set
from reidloop_services.sites.tables import EvaluationSet
from reidloop_services.updates.model_import import BRINGING, READ, BringResult, ModelFormat, Read
from reidloop_services.updates.recipes import base_of
from reidloop_services.webhooks.tables import announce_hold

UNJUDGED = "It was brought from a file, so it goes live only when you promote it."
NO_MEMORY = "It has no memory, so updates that go on from it keep what it knows with drawn people alone."
NO_MAPS = "It has no maps from other versions, so a gallery without images cannot follow it."
NO_THRESHOLD = "Its match threshold is only an estimate, since no kept evaluation set could measure one."


# The read stage: from the file as it was sent to weights in our own format.


def run_read(attempt: Attempt) -> None:
    """The file goes either way: its classifier may have a row for each of someone else's people."""
    as_sent = Artifact.job_id == attempt.job.id, Artifact.name == "file"
    try:
        weights, recipe = _read(
            attempt.store.get(attempt.artifacts["file"]), BRINGING.request_of(attempt.job).format
        )
    except EngineError:
        with attempt.write() as (session, _):
            discard_artifacts(session, *as_sent)
        empty_trash(attempt.context)
        raise
    if base_of(recipe).memory.is_of_people and _remembers_nobody(attempt):
        recipe = replace(DEFAULT, network=recipe.network)
    ensure_graph(attempt.context, recipe.network)
    key = attempt.store.put_bytes(attempt.key(keys.MODELS, "model.safetensors"), weights)
    with attempt.finish() as (session, stage):
        attempt.keep(session, "weights", key)
        READ.record(stage, Read(recipe=recipe))
        discard_artifacts(session, *as_sent)
    empty_trash(attempt.context)


def _remembers_nobody(attempt: Attempt) -> bool:
    """Later updates inherit the model's recipe, which must not bring memories of people back unasked."""
    with attempt.db.read() as session:
        live = lineage_head(session)
    is_private = live is not None and not base_of(parse_recipe(live.recipe)).memory.is_of_people
    return is_private or not attempt.settings.keep_photographs


def _read(data: bytes, format: ModelFormat) -> tuple[bytes, Recipe]:
    if format == "safetensors":
        embedder, recipe = _read_export(data)
    else:
        embedder = read_checkpoint(data, format)
        recipe = replace(DEFAULT, network=embedder.network)
    try:
        return embedder.to_bytes(), recipe
    except DivergedError:
        raise WeightsError(
            "The model has weights that are not finite. Bring an earlier checkpoint."
        ) from None


def _read_export(data: bytes) -> tuple[Embedder, Recipe]:
    """With the recipe of its card, if it has one. That installation's sites mean nothing here."""
    try:
        network = _description(data)["network"]
        card = json.loads(tensor_file.metadata(data).get("model_card", "{}"))
        recipe = parse_recipe(card.get("recipe", dump_recipe(DEFAULT)) | {"network": network})
        embedder = Embedder.from_bytes(data)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise WeightsError(
            "The file's description is damaged, or from a newer release. Export it again."
        ) from None
    return embedder, replace(recipe, replay=replace(recipe.replay, extra_domains=()))


def _description(data: bytes) -> dict[str, Any]:
    try:
        return tensor_file.parse("model", data)[1]
    except WeightsError as error:
        raise WeightsError(f"{error} A checkpoint needs the format `torchreid` or `fast-reid`.") from None


# The score stage: the model is scored on each site's kept evaluation set, and becomes a version.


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
