"""An operator's corrections. Grouping takes no item from a corrected person, nor joins two who were split."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.errors import ConflictError
from reidloop_services.galleries.search import Filters
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.people import rows
from reidloop_services.people.reading import describe, get_timeline
from reidloop_services.people.schemas import PersonView, Timeline
from reidloop_services.people.tables import Person, Sighting
from reidloop_services.people.tracks import may_be_beside, read_tracks, share_a_moment

PREVIEWED_SIGHTINGS = 6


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


def follow_labels(session: Session, gallery: Gallery, item_id: int) -> None:
    """In the transaction that has relabelled the item."""
    if not gallery.regroupings and not gallery.group_people:  # it has never grouped
        return
    if (sighting := session.get(Sighting, item_id)) is None:
        return
    labels = select(rows.SEEN_AT, rows.SEEN_UNTIL, GalleryItem.person_id).where(GalleryItem.id == item_id)
    sighting.seen_at, sighting.seen_until, person_id = session.execute(labels).one()
    if person_id is None:
        _leave_if_beside(session, gallery, sighting)
        return
    own, others = sighting.person, GalleryItem.id != item_id
    namesake = rows.sighting_of(session, gallery, person_id, others)
    holder = namesake.person if namesake else None
    if holder == own:
        return
    if rows.person_ids_of(session, [own], others) or holder in rows.told_apart_from(session, [own]):
        sighting.person = holder or rows.add_people(session, gallery, 1)[0]
        rows.note_last_items(session, [own, sighting.person])
    elif holder:
        rows.absorb(session, min(own, holder), [max(own, holder)])


def _leave_if_beside(session: Session, gallery: Gallery, sighting: Sighting) -> None:
    """A corrected camera or time can show that the model linked two people who were seen together."""
    own = sighting.person
    if session.get_one(Person, own).edited:
        return
    is_relabelled = GalleryItem.id == sighting.item_id
    track = read_tracks(session, is_relabelled)
    others = read_tracks(session, Sighting.person == own, ~is_relabelled, may_be_beside(track))
    if share_a_moment(track, others):
        sighting.person = rows.add_people(session, gallery, 1)[0]
        rows.note_last_items(session, [own, sighting.person])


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
