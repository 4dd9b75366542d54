"""What the learning stages read."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from sqlalchemy import select

from reidloop_engine.data.image_set import ImageSet, read_pack
from reidloop_engine.memory.memory import MemoryImage
from reidloop_engine.recipes.schema import Recipe
from reidloop_services.domains.tables import MemoryItem
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.updates.job import UPDATE


def recipe_of(attempt: Attempt) -> Recipe:
    return UPDATE.request_of(attempt.job).recipe


def domain_id_of(attempt: Attempt) -> str:
    assert attempt.job.domain_id, "deleting a domain cancels its jobs"
    return attempt.job.domain_id


@contextmanager
def open_pack(attempt: Attempt, key: str) -> Iterator[ImageSet]:
    with attempt.store.open(key) as file:
        yield read_pack(file)


def load_memory(attempt: Attempt, memory_id: str | None) -> list[MemoryImage]:
    with attempt.db.read() as session:
        own = select(MemoryItem).where(MemoryItem.memory_id == memory_id)
        items = session.scalars(own.order_by(MemoryItem.id)).all()
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda item: MemoryImage(item.person_id, attempt.store.get(item.key)), items))
