"""The condense stage, which makes a site's memory and audits it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import NamedTuple

from sqlalchemy import select

from reidloop_engine.audit.report import Audit
from reidloop_engine.linking.site import Origin, origins
from reidloop_engine.memory.building import BuiltMemory
from reidloop_engine.networks.embedder import Embedder, Identifier
from reidloop_engine.steps import Progress, Update
from reidloop_services.core.db.base import Json, new_id
from reidloop_services.core.storage import keys
from reidloop_services.core.storage.store import MissingObjectError
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.sites.evaluation_sets import open_evaluation_set
from reidloop_services.sites.tables import EvaluationSet, Memory, MemoryItem, MemorySource, Upload
from reidloop_services.updates.job import Plan
from reidloop_services.updates.joint import companions_of
from reidloop_services.updates.stages.inputs import domain_id_of, open_update

UNTRACKED = Origin([], False)

AUDIT_SHARE = 0.15  # of the progress bar


# A new memory's rows, which say who went into each image so that an erasure can find it.


def store_memory(
    attempt: Attempt, memory: Memory, upload_id: str, update: Update, built: BuiltMemory
) -> tuple[list[MemoryItem], list[MemorySource]]:
    """An image that is carried over keeps what its earlier rows said."""
    earlier_id = dict(Plan.of(attempt.job).domains).get(update.domain)
    with attempt.db.read() as session:
        own = select(MemoryItem).filter_by(memory_id=earlier_id).order_by(MemoryItem.id)
        earlier_items = session.scalars(own).all()
        earlier_sources = session.scalars(select(MemorySource).filter_by(memory_id=earlier_id)).all()
    origin_of = {
        person: origin._replace(tracks=[f"{upload_id}/{key}" for key in origin.tracks])
        for person, origin in origins(update.images, update.links).items()
    } | {
        item.person_id: Origin(item.tracks, item.model_labelled)
        for item in earlier_items
        if item.person_id not in built.sources
    }
    new = {image.png: number for number, group in enumerate(built.groups) for image in group.images}
    after = len(built.groups)
    is_carrying = any(not image.person_id and image.png not in new for image in built.images)
    carried = {
        attempt.store.get(item.key): after + item.group_number
        for item in earlier_items
        if is_carrying and item.group_number is not None
    }
    group_of, folder = carried | new, keys.memory(memory.domain_id)
    items = [
        MemoryItem(
            memory_id=memory.id,
            person_id=image.person_id,
            group_number=None if image.person_id else group_of[image.png],
            key=attempt.store.put_bytes(attempt.key(folder, f"{number}.png"), image.png),
            **origin_of.get(image.person_id, UNTRACKED)._asdict(),
        )
        for number, image in enumerate(built.images)
    ]

    def members() -> Iterator[tuple[int, str, Origin]]:
        for number, group in enumerate(built.groups):
            yield from ((number, person, origin_of.get(person, UNTRACKED)) for person in group.sources)
        for one in earlier_sources:
            yield after + one.group_number, one.person_id, Origin(one.tracks, one.model_labelled)

    used = {item.group_number for item in items}
    return items, [
        MemorySource(memory_id=memory.id, group_number=number, person_id=person, **origin._asdict())
        for number, person, origin in members()
        if number in used
    ]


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


def _learn_style(attempt: Attempt, site: Site, update: Update, progress: Progress) -> str | None:
    """A companion's, which only later updates need."""
    if (model := update.learn_style(lambda _: progress(0))) is None:
        return None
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
