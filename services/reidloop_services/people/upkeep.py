"""The sweeper's care of people, in short transactions."""

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.galleries.tables import Gallery
from reidloop_services.people.rows import note_last_items
from reidloop_services.people.tables import GroupingPass, Person, Sighting

ROWS_PER_TRANSACTION = 2000
UNWANTED = select(Gallery.id).where(~Gallery.group_people, exists().where(Sighting.gallery_id == Gallery.id))
MAY_BE_EMPTY = select(Person.id).where(Person.last_item_id.is_(None))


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
