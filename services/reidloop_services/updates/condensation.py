"""The condense stage, which also audits the memory that it makes."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import NamedTuple

from sqlalchemy import select

from reidloop_engine.audit.report import Audit
from reidloop_engine.memory.building import BuiltMemory
from reidloop_engine.networks.embedder import Embedder, Identifier
from reidloop_engine.steps import Progress, Update
from reidloop_services.db.base import Json, new_id
from reidloop_services.domains.evaluation_sets import open_evaluation_set
from reidloop_services.domains.tables import EvaluationSet, Memory, MemoryItem, MemorySource, Upload
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.storage import keys
from reidloop_services.storage.store import MissingObjectError
from reidloop_services.updates.companions import companions_of
from reidloop_services.updates.inputs import domain_id_of, open_update
from reidloop_services.updates.memory_rows import store_memory
from reidloop_services.updates.plan import Plan

AUDIT_SHARE = 0.15  # of the progress bar


class Site(NamedTuple):
    domain_id: str
    upload_id: str
    style: str  # its artifact's name


class Condensed(NamedTuple):
    memory: Memory
    rows: list[MemoryItem | MemorySource]
    label_review: Json | None
    details: Json


def run_condense(attempt: Attempt) -> None:
    checkpoints = [
        Identifier.from_bytes(attempt.store.get(key))
        for name, key in sorted(attempt.artifacts.items())
        if name.startswith("checkpoint-")
    ]
    with attempt.db.read() as session:
        companions = companions_of(session, attempt.job)
    sites = [Site(one.domain_id, one.upload_id, f"style-{one.domain_id}") for one in companions]
    sites.append(Site(domain_id_of(attempt), str(attempt.job.upload_id), "style"))
    made: list[Condensed] = []

    def progress(share: float) -> None:
        attempt.progress((len(made) + share * (1 - AUDIT_SHARE)) / len(sites))

    with open_update(attempt, Plan.of(attempt.job)) as whole:
        for site, (update, own_checkpoints) in zip(sites, whole.by_site(checkpoints), strict=True):
            made.append(_condense(attempt, site, update, own_checkpoints, progress))

    with attempt.finish() as (session, stage):
        for site, one in zip(sites, made, strict=True):
            session.add(one.memory)
            session.get_one(Upload, site.upload_id).label_review = one.label_review
            session.flush()
            session.add_all(one.rows)
        stage.details = made[-1].details


def _condense(
    attempt: Attempt, site: Site, update: Update, checkpoints: Sequence[Identifier], progress: Progress
) -> Condensed:
    progress(0)
    style_key = attempt.artifacts.get(site.style) or _learn_style(attempt, site, update, progress)
    review = update.review_labels(checkpoints, Plan.of(attempt.job).steps)
    built = update.condense(checkpoints, progress)
    began = time.monotonic()
    audit = _audit(attempt, site, update, built)
    audit_seconds = round(time.monotonic() - began, 1)
    memory = Memory(
        id=new_id(),
        domain_id=site.domain_id,
        job_id=attempt.job.id,
        style_key=style_key,
        audit=asdict(audit),
        difficulty=built.difficulty._asdict() if built.difficulty else None,
    )
    items, sources = store_memory(attempt, memory, site.upload_id, update, built)
    details = built.figures | {
        "people": len(({one.person_id for one in items} | {one.person_id for one in sources}) - {""}),
        "images": len(items),
        "people_left_out": built.people_left_out,
        "difficulty": memory.difficulty,
        "audit_seconds": audit_seconds,
    }
    return Condensed(memory, [*items, *sources], asdict(review) if review else None, details)


def _learn_style(attempt: Attempt, site: Site, update: Update, progress: Progress) -> str:
    """A companion's, which only later updates need."""
    model = update.learn_style(lambda _: progress(0))
    key = attempt.key(keys.memory(site.domain_id), "style.safetensors")
    attempt.store.put_bytes(key, model.to_bytes())
    with attempt.write() as (session, _):
        attempt.keep(session, site.style, key)
    return key


def _audit(attempt: Attempt, site: Site, update: Update, built: BuiltMemory) -> Audit:
    model = Embedder.from_bytes(attempt.store.get(attempt.artifacts["weights"]))
    with attempt.db.read() as session:
        held = select(EvaluationSet.id).where(
            EvaluationSet.domain_id == site.domain_id, EvaluationSet.key.is_not(None)
        )
        set_id = session.scalar(held.order_by(EvaluationSet.upload_id != site.upload_id))
    if set_id:
        # An erasure may replace the set meanwhile, which is no reason to lose the memory.
        with suppress(MissingObjectError), open_evaluation_set(attempt.context, set_id) as held_out:
            return replace(update, held_out=held_out).audit(built, model)
    return update.audit(built, model)
