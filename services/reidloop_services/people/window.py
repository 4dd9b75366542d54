"""What one round of grouping reads: a stretch of time's waiting items, and the grouped ones around them."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from sqlalchemy import BigInteger, ColumnElement, bindparam, func, select
from sqlalchemy.orm import Session

from reidloop_engine.linking.clustering import BATCH, WINDOW
from reidloop_services.db.base import now
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.people import rows
from reidloop_services.people.tables import GroupingPass, Person, Sighting
from reidloop_services.people.tracks import Track, may_be_beside, read_tracks

SETTLING = timedelta(minutes=10)  # after its enrolment, an item stays with its person
LONGEST_PASS = 100_000  # items, which each round of the pass sorts by time


def end_of_pass(session: Session, gallery: Gallery) -> int:
    """Gives the last item id of the pass that is under way, or else of a new one.

    Items that come meanwhile wait for the next pass, so that early times cannot put off later ones for ever.
    """
    known = session.get(GroupingPass, gallery.id)
    if known and known.last_item_id > known.after_item_id:
        return known.last_item_id
    waiting = select(GalleryItem.id).where(rows.is_waiting(session, gallery)).order_by(GalleryItem.id)
    return session.scalar(waiting.offset(LONGEST_PASS).limit(1)) or gallery.last_item_id


def choose_window(session: Session, gallery: Gallery, last_item_id: int) -> list[int]:
    """Gives the ids of the pass's earliest waiting items, and of the grouped ones nearest to them in time.

    The stretch ends where it holds BATCH items, waiting or not. So a late camera's items meet all that the
    other cameras saw at their time.
    """
    waiting = select(GalleryItem.id, rows.SEEN_UNTIL).where(
        rows.is_waiting(session, gallery), GalleryItem.id <= last_item_id
    )
    if not (batch := session.execute(waiting.order_by(rows.SEEN_UNTIL, GalleryItem.id).limit(BATCH)).all()):
        return []
    start = batch[0][1]
    grouped = select(Sighting.item_id, Sighting.seen_until).filter_by(gallery_id=gallery.id)
    before = grouped.where(Sighting.seen_until <= start).order_by(Sighting.seen_until.desc())
    after = grouped.where(Sighting.seen_until > start).order_by(Sighting.seen_until)
    earlier, later = (
        session.execute(before.limit(WINDOW)).all(),
        session.execute(after.limit(BATCH + WINDOW)).all(),
    )
    moments = [moment for _, moment in later]
    batch = [row for place, row in enumerate(batch) if place + bisect_left(moments, row[1]) < BATCH]
    end: datetime = batch[-1][1]
    among = bisect_left(moments, end)
    around = sorted([*earlier, *later[among:]], key=lambda row: max(start - row[1], row[1] - end))
    return [row[0] for row in (*batch, *later[:among], *around[:WINDOW])]


def read_window(session: Session, gallery: Gallery, item_ids: Collection[int]) -> list[Track]:
    """Reads those of the items that still exist. Those that wait, or are linked again, have no person."""
    tracks = read_tracks(session, is_among(item_ids))
    # A person id finds its person, however long ago they were seen.
    named = GalleryItem.person_id.in_({one.person_id for one in tracks if one.person_id and not one.person})
    own = select(func.min(GalleryItem.id)).where(GalleryItem.gallery_id == gallery.id, ~rows.IS_UNGROUPED)
    namesakes = set(session.scalars(own.where(named).group_by(GalleryItem.person_id))).difference(item_ids)
    tracks = sorted([*tracks, *read_tracks(session, is_among(namesakes))], key=lambda one: one.item_id)
    return [*_with_young_ones_loose(session, gallery, tracks)]


def read_witnesses(session: Session, tracks: Sequence[Track], merging: Collection[int]) -> list[Track]:
    """Reads these people's other items, as far as they may share a moment with a track that would join them.

    For those who would be merged that is all of them, and for the others it is those near the new tracks.
    """
    if not (new := [one for one in tracks if not one.person]):
        return []
    theirs = Sighting.person.in_({one.person for one in tracks if one.person})
    others = ~is_among(one.item_id for one in tracks)
    return read_tracks(session, theirs, others, may_be_beside(new) | Sighting.person.in_(merging))


def is_among(item_ids: Iterable[int]) -> ColumnElement[bool]:
    """The ids go as text, since there may be more of them than a statement may have parameters."""
    listed = bindparam(None, [*item_ids], expanding=True, literal_execute=True, type_=BigInteger)
    return GalleryItem.id.in_(listed)


def _with_young_ones_loose(session: Session, gallery: Gallery, tracks: Sequence[Track]) -> Iterator[Track]:
    """Their true partners may have come since. Each person's first item stays, and so keeps the id alive."""
    young = (
        select(Sighting.item_id)
        .join(GalleryItem)
        .join(Person, Person.id == Sighting.person)
        .where(
            is_among(one.item_id for one in tracks if one.person and not one.person_id),
            Sighting.version == gallery.version,
            GalleryItem.created_at > now() - SETTLING,
            ~Person.edited,
        )
    )
    loose, met = set(session.scalars(young)), set[int | None]()
    for one in tracks:
        is_loose = one.person in met and one.item_id in loose
        yield one._replace(person=None, person_so_far=one.person) if is_loose else one
        met.add(one.person)
