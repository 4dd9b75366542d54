"""What a site's style model does to memory images. The results are shown, and never stored."""

import threading
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from sqlalchemy import func, select

from reidloop_engine.data.images import decode
from reidloop_services.core.context import Context
from reidloop_services.core.errors import NotFoundError
from reidloop_services.models.service import current_memory_id
from reidloop_services.models.tables import Version, VersionDomain
from reidloop_services.sites.service import find_domain
from reidloop_services.sites.tables import Domain, Memory, MemoryItem
from reidloop_services.updates.views import memory_png

if TYPE_CHECKING:
    from reidloop_engine.style.network import StyleModel

LOADED_STYLES = 2


class Samples(NamedTuple):
    domain: str
    item_ids: list[int]


def style_key_of(context: Context, name: str) -> str | None:
    with context.db.read() as session:
        memory_id = current_memory_id(session, find_domain(session, name).id)
        return session.scalar(select(Memory.style_key).where(Memory.id == memory_id))


def style_samples(context: Context, name: str, count: int) -> Samples:
    """Training restyles the other sites' memories, so they are the latest of those; failing that, its own."""
    with context.db.read() as session:
        domain_id = find_domain(session, name).id
        others = (
            select(Domain.name, Memory.id)
            .join_from(Memory, Domain)
            .join_from(Memory, VersionDomain)
            .join(Version)
            .where(Version.live, Domain.id != domain_id)
        )
        other = session.execute(others.order_by(VersionDomain.position.desc()).limit(1)).first()
        source, memory_id = other or (name, current_memory_id(session, domain_id))
        first = func.min(MemoryItem.id)
        own = select(first).where(MemoryItem.memory_id == memory_id)
        one_a_person = own.group_by(MemoryItem.person_id, MemoryItem.group_number)
        return Samples(source, [*session.scalars(one_a_person.order_by(first).limit(count))])


class Restyler:
    """It runs on the CPU, which is quick enough for one small image. Only then does the API load torch."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._load = lru_cache(LOADED_STYLES)(self._read)
        self._turn = threading.Lock()  # a page asks for several at once, and one should load the model

    def restyled_png(self, name: str, item_id: int, style_of: str) -> bytes:
        if (style_key := style_key_of(self.context, style_of)) is None:
            raise NotFoundError(
                "style_not_found", f"{style_of!r} has no style model. Only a recipe that restyles makes one."
            )
        image = np.array(decode(memory_png(self.context, name, item_id)))
        with self._turn:
            import torch

            from reidloop_engine.pixels import quantize, to_png

            pixels = torch.from_numpy(image).permute(2, 0, 1) / 255
            return to_png(quantize(self._load(style_key).restyle(pixels[None]))[0])

    def _read(self, key: str) -> "StyleModel":
        from reidloop_engine.style.network import StyleModel

        return StyleModel.from_bytes(self.context.store.get(key))
