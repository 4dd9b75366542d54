"""All that a data-protection assessment needs to know of one site. It names nobody, and holds no image."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from sqlalchemy.orm import Session

from reidloop_engine.audit.summary import Risk
from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.declaration import Held, Kind
from reidloop_services.domains.schemas import MemoryPrivacy
from reidloop_services.domains.service import find_domain
from reidloop_services.models.service import current_memory_id, find_version
from reidloop_services.privacy.features import FEATURES
from reidloop_services.privacy.inventory import all_held, last_deadline
from reidloop_services.settings import Settings
from reidloop_services.site_views.memory import memories_of, privacy_of


class Kept(NamedTuple):
    kind: Kind
    amount: int
    deadline: datetime | None


class OtherMemory(NamedTuple):
    made_at: datetime
    risk: Risk


class SiteReport(NamedTuple):
    name: str
    written_at: datetime
    memory_made_at: datetime | None
    privacy: MemoryPrivacy
    other_memories: list[OtherMemory]  # kept for other versions, so they are at risk too
    kept: list[Kept]


def site_report(context: Context, name: str, version: int | None) -> SiteReport:
    with context.db.read() as session:
        domain = find_domain(session, name)
        if version is not None:
            find_version(session, version)
        memories = memories_of(session, domain.id)
        shown = memories.pop(current_memory_id(session, domain.id, version) or "", None)
        others = [
            OtherMemory(one.created_at, summary.risk)
            for one in memories.values()
            if (summary := privacy_of(one).summary)
        ]
        kept = _kept(session, context.settings, domain.id)
        return SiteReport(name, now(), shown.created_at if shown else None, privacy_of(shown), others, kept)


def _kept(session: Session, settings: Settings, site_id: str) -> list[Kept]:
    by_kind: dict[Kind, list[Held]] = defaultdict(list)
    for held in all_held(session, settings):
        if held.place_id == site_id:
            by_kind[held.kind].append(held)
    return [
        Kept(kind, sum(one.amount for one in own), last_deadline(own))
        for feature in reversed(FEATURES)
        for kind in feature.kinds
        if (own := by_kind.pop(kind, None))
    ]
