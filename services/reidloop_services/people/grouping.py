"""Giving waiting items their people, a batch in each round. The linking holds no connection and no turn."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta

import numpy as np
from sqlalchemy import BigInteger, ColumnElement, bindparam, case, exists, false, func, insert, select, update
from sqlalchemy.orm import Session

from reidloop_engine.linking.clustering import BATCH, WINDOW, apply_links, link_arrivals, strangers_among
from reidloop_engine.search import Ids
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import now
from reidloop_services.core.errors import ConflictError
from reidloop_services.galleries.service import version_for
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.galleries.thresholds import FOR_GROUPING, Unindexed, threshold_for
from reidloop_services.galleries.versions import read_vectors
from reidloop_services.jobs.tables import Job
from reidloop_services.models.maps import Maps
from reidloop_services.people import rows, tables
from reidloop_services.people.tables import GroupingPass, Person, Sighting
from reidloop_services.people.tracks import Track, cameras_and_times, certainties, may_be_beside, read_tracks

SETTLING = timedelta(minutes=10)  # after its enrolment, an item stays with its person
LONGEST_PASS = 100_000  # items, which each round of the pass sorts by time

NO_JOBS = false()
Group = Sequence[Track]  # taken for one person


# What one round of grouping reads: a stretch of time's waiting items, and the grouped ones around them.


def end_of_pass(session: Session, gallery: Gallery) -> int:
    """Gives the last item id of the pass that is under way, or else of a new one.

    Items that come meanwhile wait for the next pass, so that early times cannot put off later ones for ever.
    """
    known = session.get(GroupingPass, gallery.id)
    if known and known.last_item_id > known.after_item_id:
        return known.last_item_id
    waiting = select(GalleryItem.id).where(rows.is_due(session, gallery)).order_by(GalleryItem.id)
    return session.scalar(waiting.offset(LONGEST_PASS).limit(1)) or gallery.last_item_id


def choose_window(session: Session, gallery: Gallery, last_item_id: int) -> list[int]:
    """Gives the ids of the pass's earliest waiting items, and of the grouped ones nearest to them in time.

    The stretch ends where it holds BATCH items, waiting or not. So a late camera's items meet all that the
    other cameras saw at their time.
    """
    waiting = select(GalleryItem.id, tables.SEEN_UNTIL).where(
        rows.is_due(session, gallery), GalleryItem.id <= last_item_id
    )
    if not (batch := session.execute(waiting.order_by(tables.SEEN_UNTIL, GalleryItem.id).limit(BATCH)).all()):
        return []
    start = batch[0][1]
    grouped = select(Sighting.item_id, Sighting.seen_until).filter_by(gallery_id=gallery.id)
    is_stale = exists().where(GalleryItem.id == Sighting.item_id, rows.is_to_regroup(session, gallery))
    grouped = grouped.where(~is_stale)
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
    return _with_outdated_ones_loose(session, gallery, [*_with_young_ones_loose(session, gallery, tracks)])


def read_witnesses(session: Session, tracks: Sequence[Track], merging: Collection[int]) -> list[Track]:
    """Reads these people's other items, as far as they may share a moment with a track that would join them.

    For those who would be merged that is all of them, and for the others it is those near the new tracks.
    """
    new = [one for one in tracks if not one.person]
    may_matter = may_be_beside(new) if new else false()
    theirs = Sighting.person.in_({one.person for one in tracks if one.person})
    others = ~is_among(one.item_id for one in tracks)
    return read_tracks(session, theirs, others, may_matter | Sighting.person.in_(merging))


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


def _with_outdated_ones_loose(session: Session, gallery: Gallery, tracks: Sequence[Track]) -> list[Track]:
    """A person who has no other item here keeps their first outdated one, which takes their id along."""
    due = is_among(one.item_id for one in tracks), rows.is_to_regroup(session, gallery)
    outdated = set(session.scalars(select(GalleryItem.id).where(*due)))
    met, marked = {one.person for one in tracks if one.item_id not in outdated}, list(tracks)
    for place, one in enumerate(tracks):
        if one.item_id in outdated:
            loose = one._replace(person=None, person_so_far=one.person) if one.person in met else one
            marked[place] = loose._replace(is_outdated=True)
            met.add(one.person)
    return marked


def galleries_that_wait(context: Context, filling: ColumnElement[bool] = NO_JOBS) -> dict[str, int]:
    """By id, each one's last item. One that such a job is filling waits for its end, or for a whole batch."""
    is_filled = exists().where(Job.gallery_id == Gallery.id, Job.state == "running", filling)
    ahead = Gallery.last_item_id - func.coalesce(GroupingPass.after_item_id, 0)
    due = select(Gallery.id, Gallery.last_item_id).outerjoin(GroupingPass)
    due = due.where(Gallery.group_people, ahead >= case((is_filled, BATCH), else_=1))
    with context.db.read() as session:
        return dict(session.execute(due.order_by(Gallery.number)).all())


def group_a_batch(context: Context, maps: Maps, gallery_id: str) -> bool:
    """Runs one round, and says whether its pass has more items.

    It stores nothing if another round has been stored meanwhile, so any number may run at once.
    """
    with context.db.read() as session:
        before = session.get(Gallery, gallery_id)
        if not (before and before.group_people and before.last_item_id):
            return False
        version, last_item_id = version_for(session, before), end_of_pass(session, before)
        tracks = read_window(session, before, choose_window(session, before, last_item_id))
        ids = [one.item_id for one in tracks]
        found = read_vectors(maps, session, version.version, [is_among(ids)])
        certain = certainties(session, tracks)
    if found.ids.tolist() != ids:
        detail = f"Some items have no vector for version {version.version}. Promote that version again."
        raise ConflictError("vectors_missing", detail)
    proposed = []
    if tracks:
        cameras, times = cameras_and_times(tracks)
        strangers = strangers_among(
            found.vectors, cameras, times, threshold_for(version, FOR_GROUPING).threshold
        )
        threshold = threshold_for(version, FOR_GROUPING, Unindexed(strangers, len(ids))).threshold
        settled = _people(tracks) * [not one.is_outdated for one in tracks]
        numbers = link_arrivals(found.vectors, cameras, times, settled, threshold, certain)
        proposed = _with_changes(_groups(tracks, numbers))
    with context.db.write(gallery=before.name) as session:
        gallery = session.get(Gallery, gallery_id)
        if not (gallery and gallery.group_people and gallery.regroupings == before.regroupings):
            return False
        gallery.regroupings += 1
        _store(session, gallery, version.version, _checked(session, gallery, proposed))
        regrouped = select(GalleryItem.id).where(is_among(one.item_id for one in tracks if one.is_outdated))
        noting = update(Sighting).where(Sighting.item_id.in_(regrouped)).values(version=version.version)
        session.execute(noting.execution_options(synchronize_session=False))
        return _note_progress(session, gallery, last_item_id)


def _people(tracks: Sequence[Track]) -> Ids:
    return np.array([one.person or 0 for one in tracks], np.int64)


def _groups(tracks: Sequence[Track], numbers: Ids) -> list[Group]:
    groups = defaultdict(list)
    for number, track in zip(numbers.tolist(), tracks, strict=True):
        groups[number].append(track)
    return [*groups.values()]


def _known(group: Group) -> set[int]:
    return {one.person for one in group if one.person}


def _with_changes(groups: Sequence[Group]) -> list[Group]:
    """Leaves out the people who neither gain nor lose an item, so that the write reads few rows again."""
    changing = set[int | None]()
    for group in groups:
        stored = {one.stored_person for one in group}
        if len(stored) > 1 or not _known(group):
            changing |= stored
    return [group for group in groups if any(one.stored_person in changing for one in group)]


def _checked(session: Session, gallery: Gallery, proposed: Sequence[Group]) -> list[Group]:
    """Keeps the links that what is certain now allows.

    Items may have been erased, relabelled or corrected during the linking, and their people have items
    outside the window. Starting again instead would never end while such changes keep coming.
    """
    tracks = read_window(session, gallery, [one.item_id for group in proposed for one in group])
    place_of = {one.item_id: place for place, one in enumerate(tracks)}

    def places(group: Group) -> Iterator[int]:
        known = _known(group)
        for one in sorted(group, key=lambda one: not one.person):
            # An item that has settled meanwhile must not take its whole person along to another.
            if (place := place_of.get(one.item_id)) is not None and (
                not tracks[place].person or one.stored_person in known
            ):
                yield place

    links = [[*places(group)] for group in proposed]
    linked = [_known([tracks[place] for place in link]) for link in links]
    tracks += read_witnesses(session, tracks, {one for known in linked if len(known) > 1 for one in known})
    numbers = apply_links(links, *cameras_and_times(tracks), _people(tracks), certainties(session, tracks))
    return _groups(tracks, numbers)


def _note_progress(session: Session, gallery: Gallery, last_item_id: int) -> bool:
    """Says whether items of the pass still wait."""
    waiting = select(GalleryItem.id).where(rows.is_due(session, gallery), GalleryItem.id <= last_item_id)
    first = session.scalar(waiting.order_by(GalleryItem.id).limit(1))
    done = first - 1 if first else last_item_id
    session.merge(GroupingPass(gallery_id=gallery.id, after_item_id=done, last_item_id=last_item_id))
    return first is not None


def _store(session: Session, gallery: Gallery, version: int, groups: Sequence[Group]) -> None:
    """Where a group holds several people, the earliest keeps their id."""
    by_person: dict[int, list[Track]] = {}
    strangers, touched = [], set[int]()
    for group in groups:
        known = sorted(_known(group))
        own = [one for one in group if not one.person]
        if known[1:]:
            rows.absorb(session, known[0], known[1:])
            touched.add(known[0])
        if known:
            by_person[known[0]] = own
        elif own:
            strangers.append(own)
    by_person |= zip(rows.add_people(session, gallery, len(strangers)), strangers, strict=True)
    changes = [
        (one, person) for person, own in by_person.items() for one in own if one.person_so_far != person
    ]
    moved = [{"item_id": one.item_id, "person": person} for one, person in changes if one.person_so_far]
    new = [
        {"item_id": one.item_id, "person": person, "seen_at": one.seen_at, "seen_until": one.seen_until}
        for one, person in changes
        if not one.person_so_far
    ]
    if moved:
        session.execute(update(Sighting), moved)
    if new:
        session.execute(insert(Sighting).values(gallery_id=gallery.id, version=version), new)
    touched.update(each for one, person in changes for each in (person, one.person_so_far) if each)
    rows.note_last_items(session, touched)
