"""The train stage, which learns the new site while it replays the earlier ones."""

import time
from collections.abc import Callable, Iterable
from functools import partial

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.evaluation.evaluate import embed_set
from reidloop_engine.linking.site import Links
from reidloop_engine.recipes.schema import Recipe
from reidloop_engine.search import Vectors
from reidloop_engine.training.start import Schedule
from reidloop_engine.training.trainer import Trainer
from reidloop_services.core.storage import keys
from reidloop_services.jobs.attempt import Attempt, StoppedError, discard_artifacts
from reidloop_services.jobs.tables import Artifact
from reidloop_services.models.graphs import ensure_graph
from reidloop_services.models.recipes import parse_recipe
from reidloop_services.models.service import lineage_head, live_number
from reidloop_services.models.serving import load_version
from reidloop_services.sites.links import record_proposals, store_proposals
from reidloop_services.sites.tables import MemoryItem
from reidloop_services.updates.gate import brought_references
from reidloop_services.updates.job import TRAIN, UPDATE, Plan, Replayed, Training
from reidloop_services.updates.loss_curve import LossRecorder
from reidloop_services.updates.recipes import extra_memory_id, require_same_network
from reidloop_services.updates.stages.inputs import domain_id_of, open_update, recipe_of, stored_style
from reidloop_services.updates.starter import install_awaited_starter


def run_train(attempt: Attempt) -> None:
    ensure_graph(attempt.context, recipe_of(attempt).network)  # the API will load the weights at once
    plan = Plan.of(attempt.job) if attempt.job.plan else _make_plan(attempt)
    with open_update(attempt, plan) as update:
        parent, is_brought = None, False
        if plan.parent is not None and (plan.domains or not plan.from_pretrained):
            parent = load_version(attempt.context, plan.parent)
            with attempt.db.read() as session:
                is_brought = bool(brought_references(session, plan.parent))
        style = stored_style(attempt, attempt.artifacts.get("style"))
        schedule = Schedule(plan.steps, plan.precision)
        trainer = update.trainer(parent, style, schedule, fresh=plan.from_pretrained, brought=is_brought)
        replayed = len(trainer.task.remembered_people)
        # Where a replayed site was deleted meanwhile, the saved classifier no longer fits.
        if "resume" in attempt.artifacts and TRAIN.output_of(attempt.stage).replayed_people == replayed:
            trainer.restore(attempt.store.get(attempt.artifacts["resume"]))
        with attempt.write() as (session, stage):
            if trainer.step == 0:
                discard_artifacts(session, Artifact.job_id == attempt.job.id, Artifact.stage == TRAIN.name)
            TRAIN.record(stage, Training(replayed_people=replayed))
            stage.details = {
                "steps": plan.steps,
                "precision": plan.precision,
                "device": trainer.runtime.device.type,
                "resumed_from_step": trainer.step,
            }
        _train(attempt, trainer)
        model = trainer.result()
        if trainer.links:
            embed = partial(embed_set, model, runtime=trainer.runtime)
            _keep_links(attempt, update.images, trainer.links, embed)

    key = attempt.store.put_bytes(attempt.key(keys.MODELS, "model.safetensors"), model.to_bytes())
    with attempt.finish() as (session, _):
        attempt.keep(session, "weights", key)
        discard_artifacts(session, Artifact.job_id == attempt.job.id, Artifact.name == "resume")


def _make_plan(attempt: Attempt) -> Plan:
    install_awaited_starter(attempt.context)
    recipe = recipe_of(attempt)
    with open_update(attempt) as update, attempt.write() as (session, stage):
        live = lineage_head(session)
        from_pretrained = live is None or UPDATE.request_of(attempt.job).fresh
        if live and not from_pretrained:
            require_same_network(recipe, parse_recipe(live.recipe))
        inherited = {entry.name: entry.memory_id for entry in live.domains} if live else {}
        extra = {name: extra_memory_id(session, name) for name in recipe.replay.extra_domains}
        domains = inherited | {name: extra[name] for name in extra if not inherited.get(name)}
        # A deleted site has no memory, so only its parent can pass something of it on to a new version.
        inherits = not from_pretrained or _is_taught(session, recipe, domains.values())
        plan = Plan(
            parent=live_number(session),
            from_pretrained=from_pretrained,
            **update.plan(first=from_pretrained)._asdict(),
            domains=[Replayed(*entry) for entry in domains.items() if entry[1] or inherits],
        )
        stage.job.plan = plan.model_dump(mode="json")
    return plan


def _is_taught(session: Session, recipe: Recipe, memory_ids: Iterable[str | None]) -> bool:
    """Whether a new lineage learns from the live version, which it does on images of nobody."""
    of_nobody = exists().where(
        MemoryItem.memory_id.in_([*filter(None, memory_ids)]), MemoryItem.person_id == ""
    )
    return bool(
        recipe.replay.weight and recipe.replay.feature_distillation and session.scalar(select(of_nobody))
    )


def _keep_links(
    attempt: Attempt, images: ImageSet, links: Links, embed: Callable[[ImageSet], Vectors]
) -> None:
    prefix = _upload_prefix(attempt)
    key = attempt.store.put_bytes(attempt.key(prefix, "links.json"), links.to_bytes())
    proposals = store_proposals(attempt, prefix, images, links.proposals, embed)
    with attempt.write() as (session, stage):
        attempt.keep(session, "links", key)
        record_proposals(attempt, session, proposals)
        people = len(set(links.people.values()))
        counts = {"tracks": len(images.by_track), "linked_tracks": len(links.people), "people": people}
        stage.details = stage.details | {"links": counts}


def _upload_prefix(attempt: Attempt) -> str:
    return keys.upload(domain_id_of(attempt), str(attempt.job.upload_id))


def _train(attempt: Attempt, trainer: Trainer) -> None:
    prefix = _upload_prefix(attempt)

    def save(name: str, content: bytes) -> None:
        key = attempt.store.put_bytes(attempt.key(prefix, f"{name}.{trainer.step}.safetensors"), content)
        with attempt.write() as (session, stage):
            attempt.keep(session, name, key)
            if name == "resume":
                stage.details = stage.details | {"saved_step": trainer.step}

    saved_at = time.monotonic()
    curve = LossRecorder(attempt, trainer.step, trainer.steps)
    for loss in trainer.run():
        attempt.saves_before_stopping = True
        curve.add(trainer.step, loss, trainer.terms)
        attempt.progress(trainer.step / trainer.steps, loss=round(loss, 4))
        if trainer.at_checkpoint:
            save(f"checkpoint-{trainer.step:08d}", trainer.model.to_bytes())
        is_due = attempt.asked_to_stop or time.monotonic() - saved_at >= attempt.settings.checkpoint_seconds
        if is_due and trainer.step < trainer.steps:
            save("resume", trainer.save())
            if attempt.asked_to_stop:
                raise StoppedError
            saved_at = time.monotonic()
