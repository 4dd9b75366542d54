"""The read stage: from the file as it was sent to weights in our own format."""

import json
from dataclasses import replace
from typing import Any

from reidloop_engine.errors import DivergedError, EngineError, WeightsError
from reidloop_engine.networks import tensor_file
from reidloop_engine.networks.checkpoints import read_checkpoint
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.recipes.named import DEFAULT
from reidloop_engine.recipes.schema import Recipe
from reidloop_services.bringing.job import BRINGING, READ, ModelFormat, Read
from reidloop_services.jobs.artifacts import discard_artifacts
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Artifact
from reidloop_services.models.graphs import ensure_graph
from reidloop_services.models.service import lineage_head
from reidloop_services.objects.trash import empty_trash
from reidloop_services.recipe_fields import dump_recipe, parse_recipe
from reidloop_services.storage import keys
from reidloop_services.updates.recipes import base_of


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
