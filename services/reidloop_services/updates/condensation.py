"""The condense stage, which also audits the memory that it makes."""

import time
from dataclasses import asdict

from sqlalchemy import select

from reidloop_engine.linking.links import Origin, origins
from reidloop_engine.memory.building import BuiltMemory
from reidloop_engine.networks.classifier import Identifier
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.steps import Update
from reidloop_services.domains.tables import Memory, MemoryItem, Upload
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.storage import keys
from reidloop_services.updates.inputs import domain_id_of, open_update
from reidloop_services.updates.plan import Plan

AUDIT_SHARE = 0.15  # of the progress bar


def run_condense(attempt: Attempt) -> None:
    plan, domain_id = Plan.of(attempt.job), domain_id_of(attempt)
    checkpoints = [
        Identifier.from_bytes(attempt.store.get(key))
        for name, key in sorted(attempt.artifacts.items())
        if name.startswith("checkpoint-")
    ]

    def progress(share: float) -> None:
        attempt.progress(share * (1 - AUDIT_SHARE))

    with open_update(attempt, plan) as update:
        progress(0)
        review = update.review_labels(checkpoints, plan.steps)
        built = update.condense(checkpoints, progress)
        origin_of = _origins(attempt, plan, update, built)
        began = time.monotonic()
        audit = update.audit(built, Embedder.from_bytes(attempt.store.get(attempt.artifacts["weights"])))
        audit_seconds = round(time.monotonic() - began, 1)

    items = [
        MemoryItem(
            person_id=image.person_id,
            key=attempt.store.put_bytes(attempt.key(keys.memory(domain_id), f"{number}.png"), image.png),
            **origin_of.get(image.person_id, Origin([], False))._asdict(),
        )
        for number, image in enumerate(built.images)
    ]
    with attempt.finish() as (session, stage):
        row = Memory(
            domain_id=domain_id,
            job_id=attempt.job.id,
            style_key=attempt.artifacts["style"],
            audit=asdict(audit),
            difficulty=built.difficulty._asdict() if built.difficulty else None,
        )
        session.add(row)
        session.get_one(Upload, attempt.job.upload_id).label_review = asdict(review) if review else None
        session.flush()
        for item in items:
            item.memory_id = row.id
        session.add_all(items)
        stage.details = built.figures | {
            "people": len({item.person_id for item in items}),
            "images": len(items),
            "people_left_out": built.people_left_out,
            "difficulty": row.difficulty,
            "audit_seconds": audit_seconds,
        }


def _origins(attempt: Attempt, plan: Plan, update: Update, built: BuiltMemory) -> dict[str, Origin]:
    """An erasure finds a track's memory images by these. An image that is carried over keeps its own."""
    earlier = select(MemoryItem).where(MemoryItem.memory_id == dict(plan.domains).get(update.domain))
    with attempt.db.read() as session:
        carried = {
            item.person_id: Origin(item.tracks, item.model_labelled)
            for item in session.scalars(earlier)
            if item.person_id not in built.sources
        }
    return {
        person: origin._replace(tracks=[f"{attempt.job.upload_id}/{key}" for key in origin.tracks])
        for person, origin in origins(update.images, update.links).items()
    } | carried
