"""The condense stage, which also audits the memory that it makes."""

import time
from dataclasses import asdict

from sqlalchemy import select

from reidloop_engine.audit.auditor import audit_memory
from reidloop_engine.evaluation.mislabelling import review_budget, review_labels
from reidloop_engine.memory.building import build_memory
from reidloop_engine.memory.dynamic import Difficulty
from reidloop_engine.networks.classifier import Identifier
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.runtime import Runtime
from reidloop_services.domains.tables import Memory, MemoryItem, Upload
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.storage import keys
from reidloop_services.updates.inputs import domain_id_of, load_memory, open_pack, recipe_of
from reidloop_services.updates.plan import Plan

AUDIT_SHARE = 0.15  # of the progress bar


def run_condense(attempt: Attempt) -> None:
    recipe, plan, domain_id = recipe_of(attempt), Plan.of(attempt.job), domain_id_of(attempt)
    runtime, pretrained = Runtime.detect(plan.precision), Pretrained(attempt.settings.pretrained_dir)
    with attempt.db.read() as session:
        replayed = session.scalars(select(Memory).where(Memory.id.in_(dict(plan.domains).values()))).all()
    own = next((memory for memory in replayed if memory.domain_id == domain_id), None)
    earlier = load_memory(attempt, own.id if own else None)
    ceiling = own.audit["ceiling"] if own and own.audit else None
    others = [
        Difficulty(**memory.difficulty) for memory in replayed if memory.difficulty and memory is not own
    ]
    checkpoints = [
        Identifier.from_bytes(attempt.store.get(key))
        for name, key in sorted(attempt.artifacts.items())
        if name.startswith("checkpoint-")
    ]

    def progress(share: float) -> None:
        attempt.progress(share * (1 - AUDIT_SHARE))

    with open_pack(attempt, attempt.artifacts["train"]) as images:
        progress(0)
        # Late in training, a network has learned wrong labels by heart.
        halfway, budget = checkpoints[(len(checkpoints) - 1) // 2], review_budget(recipe.train, plan.steps)
        review = review_labels(halfway.embedder, images, budget, runtime) if images.paths else None
        built = build_memory(images, checkpoints, recipe, runtime, earlier, ceiling, others, progress)
        began = time.monotonic()
        embedder = Embedder.from_bytes(attempt.store.get(attempt.artifacts["weights"]))
        audit = audit_memory(images, built, embedder, recipe, pretrained, runtime)
        audit_seconds = round(time.monotonic() - began, 1)

    items = [
        MemoryItem(
            person_id=image.person_id,
            key=attempt.store.put_bytes(attempt.key(keys.memory(domain_id), f"{number}.png"), image.png),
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
