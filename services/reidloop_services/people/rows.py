"""The reads and changes of people's rows that grouping, an operator's edits and erasure share."""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, Select, delete, exists, false, func, insert, select, update
from sqlalchemy.orm import Session, aliased

from reidloop_services.core.errors import ConflictError, NotFoundError
from reidloop_services.galleries.service import find_gallery
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.models.tables import Version
from reidloop_services.people.tables import FormerId, GroupingPass, Person, Separation, Sighting

HAS_ITEMS = Person.last_item_id.is_not(None) | select(Sighting).where(Sighting.person == Person.id).exists()
IS_UNGROUPED = ~exists().where(Sighting.item_id == GalleryItem.id).correlate(GalleryItem)


def find_grouped_gallery(session: Session, name: str) -> Gallery:
    gallery = find_gallery(session, name)
    if not gallery.group_people:
        detail = f"The gallery {name!r} does not group its items into people. Turn `group_people` on for it."
        raise ConflictError("grouping_off", detail)
    return gallery


def person_under(session: Session, gallery: Gallery, number: int) -> Person | None:
    """By their id, or by one that they had before a merge."""
    present = session.scalar(select(FormerId.person).filter_by(id=number)) or number
    return session.scalar(select(Person).filter_by(id=present, gallery_id=gallery.id).where(HAS_ITEMS))


def find_person(session: Session, gallery: Gallery, number: int) -> Person:
    if person := person_under(session, gallery, number):
        return person
    raise no_such_person(gallery.name, number)


def no_such_person(name: str, number: int) -> NotFoundError:
    detail = f"The gallery {name!r} has no person {number}. They may have been erased, or expired."
    return NotFoundError("person_not_found", detail)


def is_waiting(session: Session, gallery: Gallery) -> ColumnElement[bool]:
    """Selects the gallery's items that have no person yet."""
    done = session.scalar(select(GroupingPass.after_item_id).filter_by(gallery_id=gallery.id)) or 0
    return (GalleryItem.gallery_id == gallery.id) & (GalleryItem.id > done) & IS_UNGROUPED


def is_outdated(gallery: Gallery) -> ColumnElement[bool]:
    """Selects the items that another version grouped, unless the user has labelled or corrected them."""
    outdated = outdated_ids(gallery)
    own = outdated.where(outdated.selected_columns.item_id == GalleryItem.id).correlate(GalleryItem)
    return (GalleryItem.gallery_id == gallery.id) & own.exists()


def outdated_ids(gallery: Gallery) -> Select[int]:
    """It lists the other versions, so that an index finds their sightings without reading the rest."""
    sighting, person, item = aliased(Sighting), aliased(Person), aliased(GalleryItem)
    others = select(Version.version).where(Version.version != gallery.version)
    return (
        select(sighting.item_id)
        .where(sighting.gallery_id == gallery.id, sighting.version.in_(others))
        .join(person, (person.id == sighting.person) & ~person.edited)
        .join(item, (item.id == sighting.item_id) & item.person_id.is_(None))
    )


def is_to_regroup(session: Session, gallery: Gallery) -> ColumnElement[bool]:
    """Selects the outdated items that a regrouping has yet to reach. Until then they keep their people."""
    known = session.get(GroupingPass, gallery.id)
    if not known or known.regroup_until_id <= known.after_item_id:
        return false()
    return GalleryItem.id.between(known.after_item_id + 1, known.regroup_until_id) & is_outdated(gallery)


def is_due(session: Session, gallery: Gallery) -> ColumnElement[bool]:
    return is_waiting(session, gallery) | is_to_regroup(session, gallery)


def count_waiting(session: Session, gallery: Gallery) -> int:
    return count_items(session, is_waiting(session, gallery))


def count_items(session: Session, chosen: ColumnElement[bool]) -> int:
    return session.scalars(select(func.count(GalleryItem.id)).where(chosen)).one()


def person_ids_of(session: Session, people: Collection[int], *chosen: ColumnElement[bool]) -> dict[int, str]:
    """Of those who have one. A person has one at most, and no two people share one."""
    named = select(Sighting.person, GalleryItem.person_id).join_from(Sighting, GalleryItem).distinct()
    rows = session.execute(named.where(Sighting.person.in_(people), *chosen))
    return {person: person_id for person, person_id in rows if person_id}


def sighting_of(
    session: Session, gallery: Gallery, person_id: str, *chosen: ColumnElement[bool]
) -> Sighting | None:
    """Any of those whose item has that person id."""
    theirs = GalleryItem.gallery_id == gallery.id, GalleryItem.person_id == person_id
    return session.scalar(
        select(Sighting).join(GalleryItem).where(*theirs, *chosen).order_by(GalleryItem.id).limit(1)
    )


def add_people(session: Session, gallery: Gallery, count: int) -> list[int]:
    adding = insert(Person).returning(Person.id)
    return sorted(session.scalars(adding, [{"gallery_id": gallery.id}] * count)) if count else []


def note_last_items(session: Session, people: Collection[int]) -> None:
    last = select(func.max(Sighting.item_id)).where(Sighting.person == Person.id).scalar_subquery()
    noting = update(Person).where(Person.id.in_(people)).values(last_item_id=last)
    session.execute(noting.execution_options(synchronize_session=False))


def told_apart_from(session: Session, people: Collection[int]) -> set[int]:
    return set(session.scalars(select(Separation.other).where(Separation.person.in_(people))))


def tell_apart(session: Session, person: int, others: Collection[int]) -> None:
    pairs = [pair for other in others for pair in ((person, other), (other, person))]
    if pairs:
        session.execute(insert(Separation), [{"person": one, "other": other} for one, other in pairs])


def absorb(session: Session, person: int, others: Sequence[int]) -> None:
    """The others' items, ids and separations become this person's."""
    strangers = told_apart_from(session, others) - told_apart_from(session, [person]) - {person, *others}
    tell_apart(session, person, strangers)
    session.execute(update(Sighting).where(Sighting.person.in_(others)).values(person=person))
    session.execute(update(FormerId).where(FormerId.person.in_(others)).values(person=person))
    session.execute(insert(FormerId), [{"id": one, "person": person} for one in others])
    if any(session.scalars(delete(Person).where(Person.id.in_(others)).returning(Person.edited)).all()):
        session.execute(update(Person).filter_by(id=person).values(edited=True))
