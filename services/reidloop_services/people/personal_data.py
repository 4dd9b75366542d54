"""Erasing a gallery's people, and the sweeper's chores that clear away those who are left empty."""

from collections.abc import Collection, Iterator

from sqlalchemy import delete, exists, func, select
from sqlalchemy.orm import Session

from reidloop_services.core.context import Context
from reidloop_services.core.personal_data import Erasing, Held, Kind, PersonalData
from reidloop_services.core.settings import Settings
from reidloop_services.galleries.personal_data import expiry
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.people.grouping import is_among
from reidloop_services.people.rows import (
    HAS_ITEMS,
    IS_UNGROUPED,
    find_grouped_gallery,
    is_waiting,
    note_last_items,
    person_ids_of,
    person_under,
)
from reidloop_services.people.tables import FormerId, GroupingPass, Person, Separation, Sighting

ROWS_PER_TRANSACTION = 2000
UNWANTED = select(Gallery.id).where(~Gallery.group_people, exists().where(Sighting.gallery_id == Gallery.id))
MAY_BE_EMPTY = select(Person.id).where(Person.last_item_id.is_(None))

GROUPED = Kind(
    "grouped_people",
    "Which items the model took for one person, and so where they were and when",
    "Their items are erased or expire, or group_people is turned off",
)
OTHER_ITEMS = "Items of theirs that the model took for someone else stay. Look for those by photo."
WAITING = "Some items were not yet grouped, and may show them too."
UNCHOSEN = "Items of the same person that were not chosen stay. Look for those by photo."
LEFT = "These items stay, though the model grouped them with erased ones: {items}. Their people: {people}."
NAMED_IN_A_NOTE = 20


# The sweeper's care of people, in short transactions.


def expire_people(context: Context) -> None:
    """Those of a gallery that no longer groups, and those whose items are all gone."""
    for due, remove in ((UNWANTED, _ungroup_some), (MAY_BE_EMPTY, _drop_some_empty)):
        while True:
            with context.db.read() as session:  # most rounds find nothing, and need no turn for that
                if session.execute(due.limit(1)).first() is None:
                    break
            with context.db.write() as session:
                remove(session)


def _ungroup_some(session: Session) -> None:
    """The newest first, so that the gallery can go on from the rest if it is turned on again meanwhile."""
    if gallery_id := session.scalar(UNWANTED.limit(1)):
        own = select(Sighting.item_id).filter_by(gallery_id=gallery_id).order_by(Sighting.item_id.desc())
        ids = session.scalars(own.limit(ROWS_PER_TRANSACTION)).all()
        people = session.scalars(delete(Sighting).where(Sighting.item_id.in_(ids)).returning(Sighting.person))
        note_last_items(session, set(people))
        session.execute(delete(GroupingPass).filter_by(gallery_id=gallery_id))


def _drop_some_empty(session: Session) -> None:
    people = session.scalars(MAY_BE_EMPTY.limit(ROWS_PER_TRANSACTION)).all()
    note_last_items(session, people)
    session.execute(delete(Person).where(Person.id.in_(people), Person.last_item_id.is_(None)))


class People(PersonalData):
    backed_up = (Person, Sighting, FormerId, Separation)  # ids and corrections cannot be made again
    left_out = (GroupingPass,)
    kinds = (GROUPED,)
    expiries = (expire_people,)
    erased_from = ("gallery",)

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        counts = select(Gallery, func.count(Person.id)).join_from(Gallery, Person).where(HAS_ITEMS)
        for gallery, people in session.execute(counts.group_by(Gallery.id)).all():
            grouped = select(GalleryItem.created_at).filter_by(gallery_id=gallery.id).where(~IS_UNGROUPED)
            newest = session.scalar(grouped.order_by(GalleryItem.created_at.desc()).limit(1))
            yield Held(GROUPED, gallery.id, None, newest and expiry(gallery, newest), people)

    def erase(self, session: Session, erasing: Erasing) -> None:
        """It comes before the gallery's own turn, which removes the items that are added here."""
        gallery = session.get_one(Gallery, erasing.place.id)
        if erasing.is_replay:  # the backup's groups may have been corrected before the erasure
            return
        if not gallery.group_people:
            if erasing.grouped_people and not (erasing.people or erasing.item_ids):
                find_grouped_gallery(session, gallery.name)
            erasing.unknown_grouped = {*erasing.grouped_people}
            erasing.notes += [UNCHOSEN] if erasing.item_ids else []
            return
        found = {number: person_under(session, gallery, number) for number in erasing.grouped_people}
        erasing.unknown_grouped = {number for number, person in found.items() if person is None}
        people = {person.id for person in found.values() if person}
        erasing.people.update(person_ids_of(session, people).values())  # so that imports lose them too
        named = GalleryItem.gallery_id == gallery.id, GalleryItem.person_id.in_(erasing.people)
        people.update(session.scalars(select(Sighting.person).join(GalleryItem).where(*named).distinct()))
        if people:
            theirs = select(GalleryItem.id, GalleryItem.person_id).join(Sighting)
            items = session.execute(theirs.where(Sighting.person.in_(people)))
            linked = {item for item, given in items if given not in erasing.people}
            erasing.linked_items = linked - erasing.item_ids
            erasing.item_ids |= linked
            session.execute(delete(Person).where(Person.id.in_(people)))
            erasing.removed["grouped_people"] = len(people)
        _note_what_is_left(session, gallery, erasing)


def _note_what_is_left(session: Session, gallery: Gallery, erasing: Erasing) -> None:
    """The people who go whole have lost their sightings by now, so any that remain are of the others."""
    going = is_among(erasing.item_ids)
    sightings = select(Sighting.item_id, Sighting.person).join(GalleryItem)
    losing = set(
        session.scalars(
            select(Sighting.person).join(GalleryItem).where(going, Sighting.gallery_id == gallery.id)
        )
    )
    erasing.left_items = dict(session.execute(sightings.where(Sighting.person.in_(losing), ~going)).all())
    if left := erasing.left_items:
        erasing.notes.append(LEFT.format(items=_listed(left), people=_listed(set(left.values()))))
    erasing.notes.append(OTHER_ITEMS)
    stays = func.coalesce(GalleryItem.person_id, "").not_in(erasing.people) & ~going
    if session.scalar(select(GalleryItem.id).where(is_waiting(session, gallery), stays).limit(1)):
        erasing.notes.append(WAITING)


def _listed(numbers: Collection[int]) -> str:
    more = f" and {len(numbers) - NAMED_IN_A_NOTE:,} more" if len(numbers) > NAMED_IN_A_NOTE else ""
    return ", ".join(map(str, sorted(numbers)[:NAMED_IN_A_NOTE])) + more
