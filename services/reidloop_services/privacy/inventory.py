"""What personal data is held, why and until when. Counts come from the rows, sizes from the store."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy.orm import Session

from reidloop_engine.audit.summary import Risk
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import Json, now
from reidloop_services.core.paging import Page
from reidloop_services.core.personal_data import Held, Kind, PersonalData, Place
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage import keys
from reidloop_services.models.service import current_memory_id, find_version
from reidloop_services.privacy.registry import BEYOND_GALLERIES, FEATURES, places_by_id
from reidloop_services.privacy.schemas import Holding, Share
from reidloop_services.sites.schemas import MemoryPrivacy
from reidloop_services.sites.service import find_domain
from reidloop_services.updates.views import memories_of, privacy_of

UNCLAIMED = Kind("unclaimed_objects", "Being written, or waiting to be deleted", "The sweeper removes them")


def take_inventory(context: Context) -> Page[Holding]:
    """One item for each kind, so there is never a next page. It lists the whole store."""
    by_kind: dict[Kind, list[Held]] = {kind: [] for one in reversed(FEATURES) for kind in one.kinds}
    with context.db.read() as session:
        for held in all_held(session, context.settings):
            by_kind[held.kind].append(held)
        places = places_by_id(session)
    claimed = {held.key for own in by_kind.values() for held in own}
    sizes = {found.key: found.size for prefix in keys.TOP_LEVEL for found in context.store.list(prefix)}
    by_kind[UNCLAIMED] = [Held(UNCLAIMED, keys.owner_of(key), key) for key in sizes if key not in claimed]
    return Page(items=[_holding(kind, held, sizes, places) for kind, held in by_kind.items()], next=None)


def all_held(
    session: Session, settings: Settings, features: Sequence[PersonalData] = FEATURES
) -> Iterator[Held]:
    claimed = set[str | None]()
    for held in (held for feature in features for held in feature.held(session, settings)):
        if held.key not in claimed if held.key else held.amount:  # two rows may name one object
            claimed.add(held.key)
            yield held


def last_deadline(held: Sequence[Held]) -> datetime | None:
    """None unless all of it expires."""
    deadlines = [one.deadline for one in held if one.deadline]
    return max(deadlines, default=None) if len(deadlines) == len(held) else None


def _holding(
    kind: Kind, held: Sequence[Held], sizes: Mapping[str, int], places: Mapping[str, Place]
) -> Holding:
    by_place: dict[Place | None, list[Held]] = defaultdict(list)
    for one in held:
        by_place[places.get(one.place_id or "")].append(one)
    named = sorted(filter(None, by_place), key=lambda place: (place.kind, place.name))
    shares = [Share(**place.named, **_total(by_place[place], sizes)) for place in named]
    if named and None in by_place:
        shares.append(Share(**_total(by_place[None], sizes)))
    return Holding(kind=kind.name, why=kind.why, until=kind.until, breakdown=shares, **_total(held, sizes))


def _total(held: Sequence[Held], sizes: Mapping[str, int]) -> Json:
    stored = [sizes[one.key] for one in held if one.key and one.key in sizes]
    return {
        "count": sum(one.amount for one in held),
        "objects": len(stored),
        "bytes": sum(stored),
        "deadline": last_deadline(held),
    }


# All that a data-protection assessment needs to know of one site. It names nobody, and holds no image.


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
    for held in all_held(session, settings, BEYOND_GALLERIES):
        if held.place_id == site_id:
            by_kind[held.kind].append(held)
    return [
        Kept(kind, sum(one.amount for one in own), last_deadline(own))
        for feature in reversed(FEATURES)
        for kind in feature.kinds
        if (own := by_kind.pop(kind, None))
    ]
