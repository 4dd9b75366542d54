from collections.abc import Iterator
from datetime import timedelta

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from reidloop_services.declaration import Erasing, Held, Kind, PersonalData
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.people.rows import find_grouped_gallery, find_person, last_grouped, person_ids_of
from reidloop_services.people.tables import FormerId, Person, Separation, Sighting
from reidloop_services.people.upkeep import expire_people
from reidloop_services.settings import Settings

GROUPED = Kind(
    "grouped_people",
    "Which items the model took for one person, and so where they were and when",
    "Their items are erased or expire, or group_people is turned off",
)
OTHER_ITEMS = "Items of theirs that the model took for someone else stay. Look for those by photo."
WAITING = "Some items were not yet grouped, and may show them too."


class People(PersonalData):
    backed_up = (Person, Sighting, FormerId, Separation)  # ids and corrections cannot be made again
    kinds = (GROUPED,)
    expiries = (expire_people,)
    erased_from = ("gallery",)

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        counts = (
            select(Gallery, func.count(Sighting.person.distinct()), func.max(GalleryItem.created_at))
            .join_from(Gallery, GalleryItem)
            .join(Sighting)
        )
        for gallery, people, newest in session.execute(counts.group_by(Gallery.id)):
            days = gallery.retention_days
            yield Held(GROUPED, gallery.id, None, newest + timedelta(days=days) if days else None, people)

    def erase(self, session: Session, erasing: Erasing) -> None:
        """It comes before the gallery's own turn, which removes the items that are added here."""
        gallery = session.get_one(Gallery, erasing.place.id)
        if erasing.grouped_people:
            find_grouped_gallery(session, gallery.name)
        if not gallery.group_people:
            return
        gallery.regroupings += 1
        if erasing.is_replay:  # the backup's groups may have been corrected before the erasure
            return
        people = {find_person(session, gallery, one).id for one in erasing.grouped_people}
        erasing.people.update(person_ids_of(session, people).values())  # so that imports lose them too
        named = GalleryItem.gallery_id == gallery.id, GalleryItem.person_id.in_(erasing.people)
        people.update(session.scalars(select(Sighting.person).join(GalleryItem).where(*named).distinct()))
        if not people:
            return
        theirs = (
            select(GalleryItem.id, GalleryItem.person_id).join(Sighting).where(Sighting.person.in_(people))
        )
        linked = {item for item, given in session.execute(theirs) if given not in erasing.people}
        erasing.linked_items = linked - erasing.item_ids
        erasing.item_ids |= linked
        erasing.notes.append(OTHER_ITEMS)
        if gallery.last_item_id > last_grouped(session, gallery):
            erasing.notes.append(WAITING)
        session.execute(delete(Person).where(Person.id.in_(people)))
        erasing.removed["grouped_people"] = len(people)
