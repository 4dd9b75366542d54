"""A new memory's rows, which say who went into each image so that an erasure can find it."""

from collections.abc import Iterator

from sqlalchemy import select

from reidloop_engine.linking.site import Origin, origins
from reidloop_engine.memory.building import BuiltMemory
from reidloop_engine.steps import Update
from reidloop_services.domains.tables import Memory, MemoryItem, MemorySource
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.storage import keys
from reidloop_services.updates.plan import Plan

UNTRACKED = Origin([], False)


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
