"""Listing and counting a gallery's people, and one person's timeline."""

from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import quote

from sqlalchemy import ColumnElement, case, func, select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.galleries.search import LAST_TIME, Filters
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.paging import Paging
from reidloop_services.people.rows import (
    HAS_ITEMS,
    count_waiting,
    find_grouped_gallery,
    find_person,
    person_ids_of,
)
from reidloop_services.people.schemas import MAX_SIGHTINGS, PeoplePage, PersonView, SightingView, Timeline
from reidloop_services.people.tables import Person, Sighting

ITEMS_AT_ONCE = 5000


def list_people(
    context: Context, name: str, filters: Filters, paging: Paging, item_id: int | None = None
) -> PeoplePage:
    """Those with a sighting that fits all of the filters."""
    with context.db.read() as session:
        gallery = find_grouped_gallery(session, name)
        labels, times = Filters(filters.person_id, filters.camera).conditions(), _during(filters)
        if item_id is not None:
            labels.append(GalleryItem.id == item_id)
        own = GalleryItem.gallery_id == gallery.id, *labels
        seen = (
            select(Sighting.person).join(GalleryItem).where(Sighting.gallery_id == gallery.id, *own, *times)
        )
        timeless = select(func.count()).where(*own, GalleryItem.captured_at.is_(None))
        fits = Person.id.in_(seen) if labels or times else (Person.gallery_id == gallery.id) & HAS_ITEMS
        people, cursors = paging.fetch(session, select(Person).where(fits), Person.id)
        return PeoplePage(
            items=describe(session, gallery, people),
            count=session.scalars(select(func.count(Person.id)).where(fits)).one(),
            waiting=count_waiting(session, gallery),
            items_without_time=session.scalars(timeless).one(),
            **cursors,
        )


def get_timeline(
    context: Context, name: str, number: int, filters: Filters, offset: int = 0, limit: int = MAX_SIGHTINGS
) -> Timeline:
    with context.db.read() as session:
        gallery = find_grouped_gallery(session, name)
        person = find_person(session, gallery, number)
        own = select(GalleryItem).join(Sighting).where(Sighting.person == person.id, *_during(filters))
        in_order = own.order_by(Sighting.seen_at, Sighting.item_id)
        items = session.scalars(in_order.offset(offset).limit(limit + 1)).all()
        return Timeline(
            **describe(session, gallery, [person])[0].model_dump(),
            sightings=[_sighting(gallery, item) for item in items[:limit]],
            next_offset=offset + limit if len(items) > limit else None,
        )


def describe(session: Session, gallery: Gallery, people: Sequence[Person]) -> list[PersonView]:
    views = (
        select(
            Sighting.person,
            GalleryItem.camera,
            func.count().label("sightings"),
            func.max(GalleryItem.person_id).label("person_id"),
            func.min(Sighting.seen_at).label("place"),
            func.min(GalleryItem.captured_at).label("first"),
            func.max(LAST_TIME).label("last"),
            func.min(case((GalleryItem.image_key.is_not(None), GalleryItem.id))).label("pictured"),
        )
        .join_from(Sighting, GalleryItem)
        .where(Sighting.person.in_([person.id for person in people]))
        .group_by(Sighting.person, GalleryItem.camera)
    )
    by_person = defaultdict(list)
    for view in sorted(session.execute(views), key=lambda view: (view.place, view.camera or "")):
        by_person[view.person].append(view)
    return [
        PersonView(
            id=person.id,
            person_id=next((view.person_id for view in own if view.person_id), None),
            edited=person.edited,
            sighting_count=sum(view.sightings for view in own),
            cameras=[view.camera for view in own if view.camera],
            first_seen=min((view.first for view in own if view.first), default=None),
            last_seen=max((view.last for view in own if view.last), default=None),
            image_url=next((_image_url(gallery, view.pictured) for view in own if view.pictured), None),
        )
        for person in people
        if (own := by_person[person.id])
    ]


def people_of(session: Session, item_ids: Sequence[int]) -> dict[int, str | int]:
    """For each item that is grouped, its person's person id, or else their number."""
    found: dict[int, str | int] = {}
    for start in range(0, len(item_ids), ITEMS_AT_ONCE):
        chosen = Sighting.item_id.in_(item_ids[start : start + ITEMS_AT_ONCE])
        people = dict(session.execute(select(Sighting.item_id, Sighting.person).where(chosen)).all())
        named = person_ids_of(session, set(people.values()))
        found |= {item_id: named.get(person, person) for item_id, person in people.items()}
    return found


def _during(filters: Filters) -> list[ColumnElement[bool]]:
    """The sightings have the index. Where an item has no time, its sighting holds that of its enrolment."""
    times = filters.during(Sighting.seen_at, Sighting.seen_until)
    return [*times, GalleryItem.captured_at.is_not(None)] if times else []


def _sighting(gallery: Gallery, item: GalleryItem) -> SightingView:
    return SightingView(
        item_id=item.id,
        camera=item.camera,
        captured_at=item.captured_at,
        captured_until=item.captured_until,
        created_at=item.created_at,
        track_id=item.track_id,
        person_id=item.person_id,
        metadata=item.user_metadata,
        image_url=item.image_key and _image_url(gallery, item.id),
    )


def _image_url(gallery: Gallery, item_id: int) -> str:
    return f"/v1/galleries/{quote(gallery.name, safe='')}/items/{item_id}/image"
