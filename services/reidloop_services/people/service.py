"""Listing, counting and following a gallery's people, and an operator's corrections to them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple
from urllib.parse import quote

from sqlalchemy import ColumnElement, case, func, select, update
from sqlalchemy.orm import Session

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import Json
from reidloop_services.core.errors import ConflictError
from reidloop_services.core.paging import Paging
from reidloop_services.galleries.schemas import recording_link
from reidloop_services.galleries.search import LAST_TIME, Filters
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.people import rows, tables
from reidloop_services.people.rows import (
    HAS_ITEMS,
    count_items,
    count_waiting,
    find_grouped_gallery,
    find_person,
    person_ids_of,
)
from reidloop_services.people.schemas import (
    MAX_SIGHTINGS,
    PeoplePage,
    PersonView,
    Regrouping,
    SightingView,
    Timeline,
)
from reidloop_services.people.tables import GroupingPass, Person, Sighting
from reidloop_services.people.tracks import may_be_beside, read_tracks, share_a_moment, tracks_beside

ITEMS_AT_ONCE = 5000

PREVIEWED_SIGHTINGS = 6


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
            **_regrouping(session, gallery).model_dump(),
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
        url=recording_link(gallery.recording_url, item.labels()),
    )


def _image_url(gallery: Gallery, item_id: int) -> str:
    return f"/v1/galleries/{quote(gallery.name, safe='')}/items/{item_id}/image"


class SamePerson(NamedTuple):
    person: int
    person_id: str | None
    items: int
    others: list[Json]  # each item's id and labels, in the order of time


def same_person(session: Session, item_id: int | None, limit: int) -> SamePerson | None:
    """Finds an item's grouped person, if it has one, and lists their other items up to the limit."""
    if (sighting := session.get(Sighting, item_id)) is None:
        return None
    theirs = Sighting.person == sighting.person
    count = session.scalars(select(func.count(Sighting.item_id)).where(theirs)).one()
    labels = (
        GalleryItem.id.label("item_id"),
        GalleryItem.person_id,
        GalleryItem.camera,
        GalleryItem.captured_at,
    )
    others = select(*labels).join(Sighting).where(theirs, GalleryItem.id != item_id)
    listed = session.execute(others.order_by(Sighting.seen_at, Sighting.item_id).limit(limit))
    person_id = person_ids_of(session, [sighting.person]).get(sighting.person)
    return SamePerson(sighting.person, person_id, count, [row._asdict() for row in listed])


# An operator's corrections. Grouping takes no item from a corrected person, nor joins two who were split.


class MergePreview(NamedTuple):
    people: list[Timeline]  # each with their first few sightings
    seen_together: bool


def preview_merge(context: Context, name: str, numbers: Sequence[int]) -> MergePreview:
    """Shows whom a merge would join, and refuses what the merge would refuse."""
    with context.db.read() as session:
        gallery = rows.find_grouped_gallery(session, name)
        people = [*dict.fromkeys(rows.find_person(session, gallery, one).id for one in numbers)]
        _require_mergeable(session, people)
        tracks = [read_tracks(session, Sighting.person == one) for one in people]
    together = any(share_a_moment(own, [*chain(*tracks[:place])]) for place, own in enumerate(tracks))
    timelines = [get_timeline(context, name, one, Filters(), limit=PREVIEWED_SIGHTINGS) for one in people]
    return MergePreview(timelines, together)


def merge_people(context: Context, name: str, number: int, others: Collection[int]) -> PersonView:
    """A repeat changes nothing, since the others' ids then lead to this person."""
    with context.db.write(gallery=name) as session:
        gallery = rows.find_grouped_gallery(session, name)
        person = rows.find_person(session, gallery, number)
        merged = sorted({rows.find_person(session, gallery, one).id for one in others} - {person.id})
        _require_mergeable(session, [person.id, *merged])
        if merged:
            rows.absorb(session, person.id, merged)
            person.edited = True
        return describe(session, gallery, [person])[0]


def split_person(context: Context, name: str, number: int, item_ids: Collection[int]) -> PersonView:
    """Gives the new person, who has those items."""
    with context.db.write(gallery=name) as session:
        gallery = rows.find_grouped_gallery(session, name)
        person, leaving = rows.find_person(session, gallery, number), Sighting.item_id.in_(item_ids)
        _require_splittable(session, person.id, set(item_ids))
        new = Person(gallery_id=gallery.id, edited=True)
        session.add(new)
        session.flush()
        session.execute(update(Sighting).where(leaving).values(person=new.id))
        rows.tell_apart(session, new.id, {person.id, *rows.told_apart_from(session, [person.id])})
        rows.note_last_items(session, [person.id, new.id])
        person.edited = True
        return describe(session, gallery, [new])[0]


def regroup_people(context: Context, name: str) -> Regrouping:
    """Has the gallery's version group the outdated items again. A repeat changes nothing."""
    with context.db.write(gallery=name) as session:
        gallery = rows.find_grouped_gallery(session, name)
        if first := session.scalar(select(func.min(rows.outdated_ids(gallery).subquery().c.item_id))):
            known = session.get(GroupingPass, gallery.id)
            after = min(first - 1, known.after_item_id if known else 0)
            ids = {"after_item_id": after, "last_item_id": after, "regroup_until_id": gallery.last_item_id}
            session.merge(GroupingPass(gallery_id=gallery.id, **ids))
            gallery.regroupings += 1  # so that a round that is under way does not note its progress over this
            session.flush()
        return _regrouping(session, gallery)


def _regrouping(session: Session, gallery: Gallery) -> Regrouping:
    under_way = count_items(session, rows.is_to_regroup(session, gallery))
    outdated = session.scalars(select(func.count()).select_from(rows.outdated_ids(gallery).subquery())).one()
    return Regrouping(outdated=outdated - under_way, regrouping=under_way)


def follow_labels(session: Session, gallery: Gallery, item_id: int) -> None:
    """In the transaction that has relabelled the item."""
    if not gallery.regroupings and not gallery.group_people:  # it has never grouped
        return
    if (sighting := session.get(Sighting, item_id)) is None:
        return
    labels = select(tables.SEEN_AT, tables.SEEN_UNTIL, GalleryItem.person_id).where(GalleryItem.id == item_id)
    sighting.seen_at, sighting.seen_until, person_id = session.execute(labels).one()
    if person_id is None:
        _leave_if_beside(session, gallery, sighting)
        return
    own, others = sighting.person, GalleryItem.id != item_id
    namesake = rows.sighting_of(session, gallery, person_id, others)
    holder = namesake.person if namesake else None
    moves_alone = holder != own and (
        rows.person_ids_of(session, [own], others)
        or holder in rows.told_apart_from(session, [own])
        or (holder and _were_seen_together(session, own, holder, others))
    )
    if holder:
        _move_out_beside(session, gallery, holder, item_id)
    if moves_alone:
        sighting.person = holder or rows.add_people(session, gallery, 1)[0]
        rows.note_last_items(session, [own, sighting.person])
    elif holder != own:
        _move_out_beside(session, gallery, own, item_id)
        if holder:
            rows.absorb(session, min(own, holder), [max(own, holder)])


def _were_seen_together(session: Session, one: int, other: int, chosen: ColumnElement[bool]) -> bool:
    """Whether any of the first person's chosen items shares a moment with an item of the second."""
    ours = read_tracks(session, Sighting.person == one, chosen)
    return bool(ours) and share_a_moment(
        ours, read_tracks(session, Sighting.person == other, may_be_beside(ours))
    )


def _leave_if_beside(session: Session, gallery: Gallery, sighting: Sighting) -> None:
    """A corrected camera or time can show that the model linked two people who were seen together."""
    if _items_beside(session, sighting.person, sighting.item_id):
        _move_out(session, gallery, sighting.person, [sighting.item_id])


def _move_out_beside(session: Session, gallery: Gallery, person: int, item_id: int) -> None:
    """An item with a person id stays with its person, so the unlabelled ones beside it leave."""
    if beside := _items_beside(session, person, item_id, GalleryItem.person_id.is_(None)):
        _move_out(session, gallery, person, beside)


def _items_beside(session: Session, person: int, item_id: int, *chosen: ColumnElement[bool]) -> list[int]:
    """Finds the person's items that share a moment with this one, unless an operator has corrected them."""
    if session.get_one(Person, person).edited:
        return []
    is_relabelled = GalleryItem.id == item_id
    track = read_tracks(session, is_relabelled)
    others = read_tracks(session, Sighting.person == person, ~is_relabelled, may_be_beside(track), *chosen)
    return [one.item_id for one in tracks_beside(track[0], others)]


def _move_out(session: Session, gallery: Gallery, person: int, item_ids: Collection[int]) -> None:
    (new,) = rows.add_people(session, gallery, 1)
    session.execute(update(Sighting).where(Sighting.item_id.in_(item_ids)).values(person=new))
    rows.note_last_items(session, [person, new])


def _require_mergeable(session: Session, people: Collection[int]) -> None:
    if len(rows.person_ids_of(session, people)) > 1:
        detail = "These people have different person ids. Relabel their items with one, which joins them."
        raise ConflictError("different_person_ids", detail)


def _require_splittable(session: Session, person: int, item_ids: set[int]) -> None:
    own, leaving = select(Sighting.item_id).filter_by(person=person), Sighting.item_id.in_(item_ids)
    if foreign := item_ids.difference(session.scalars(own.where(leaving))):
        detail = f"Item {min(foreign)} is not among the sightings of person {person}. Read them again."
        raise ConflictError("not_their_item", detail)
    if not session.scalar(own.with_only_columns(func.count(Sighting.item_id)).where(~leaving)):
        detail = f"Those are all the items of person {person}. Name only those that show someone else."
        raise ConflictError("nothing_to_split", detail)
    if rows.person_ids_of(session, [person], leaving) and rows.person_ids_of(session, [person], ~leaving):
        detail = "Items on both sides have one person id. Relabel those that show someone else."
        raise ConflictError("same_person_id", detail)
