"""Reading a domain's replay memory."""

from urllib.parse import quote

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from reidloop_engine.audit.summary import summarise_audit
from reidloop_services.context import Context
from reidloop_services.domains.schemas import MemoryItemView, MemoryPage, MemoryPrivacy
from reidloop_services.domains.service import find_domain
from reidloop_services.domains.tables import Memory, MemoryItem
from reidloop_services.errors import NotFoundError
from reidloop_services.models.service import current_memory_id, find_version
from reidloop_services.paging import Paging

NOT_AUDITED = (
    "This memory has no privacy report. Each image starts from one real photograph with its head blurred, "
    "and stays close to it: clothes, bags and the scene can be recognised. It is pseudonymous, not anonymous."
)


def memory_image_url(name: str, item_id: int) -> str:
    return f"/v1/domains/{quote(name, safe='')}/memory/{item_id}"


def list_memory(context: Context, name: str, paging: Paging, version: int | None) -> MemoryPage:
    with context.db.read() as session:
        domain = find_domain(session, name)
        if version is not None:
            find_version(session, version)
        memory_id = current_memory_id(session, domain.id, version)
        privacy = privacy_of(session.get(Memory, memory_id) if memory_id else None)
        own = select(MemoryItem).where(MemoryItem.memory_id == memory_id)
        items, cursors = paging.fetch(session, own, MemoryItem.id)
    return MemoryPage(
        items=[
            MemoryItemView(
                person_id=item.person_id,
                image_url=memory_image_url(name, item.id),
                model_labelled=item.model_labelled,
                group=item.group_number,
            )
            for item in items
        ],
        privacy=privacy,
        **cursors,
    )


def memories_of(session: Session, domain_id: str) -> dict[str, Memory]:
    """By id, oldest first."""
    own = select(Memory).where(Memory.domain_id == domain_id).order_by(Memory.created_at)
    return {memory.id: memory for memory in session.scalars(own)}


def privacy_of(memory: Memory | None) -> MemoryPrivacy:
    if memory is None:
        return MemoryPrivacy(audited=False, note="The site has no memory.")
    note = " ".join(memory.audit["notes"]) if memory.audit else NOT_AUDITED
    found = MemoryPrivacy.model_validate({"audited": bool(memory.audit), "note": note, "audit": memory.audit})
    found.summary = summarise_audit(found.audit)
    return found


def count_memory_images(context: Context, name: str) -> int:
    """In all of the site's memories."""
    with context.db.read() as session:
        own = Memory.domain_id == find_domain(session, name).id
        return session.scalars(select(func.count(MemoryItem.id)).join(Memory).where(own)).one()


def memory_png(context: Context, name: str, item_id: int) -> bytes:
    with context.db.read() as session:
        own = select(MemoryItem.key).join(Memory).where(Memory.domain_id == find_domain(session, name).id)
        key = session.scalar(own.where(MemoryItem.id == item_id))
    if key is None:
        raise NotFoundError(
            "image_not_found", f"The memory of {name!r} has no image {item_id}. List it again."
        )
    return context.store.get(key)
