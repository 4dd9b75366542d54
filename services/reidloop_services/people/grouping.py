"""Giving waiting items their people, a batch in each round. The linking holds no connection and no turn."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from sqlalchemy import ColumnElement, case, exists, false, func, insert, select, update
from sqlalchemy.orm import Session

from reidloop_engine.linking.arrivals import BATCH, link_arrivals
from reidloop_services.context import Context
from reidloop_services.errors import ConflictError
from reidloop_services.galleries.service import version_for
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.galleries.vectors import read_vectors
from reidloop_services.jobs.tables import Job
from reidloop_services.models.maps import Maps
from reidloop_services.people import rows
from reidloop_services.people.tables import Sighting
from reidloop_services.people.window import Track, cameras_and_times, certainties, read_window

NO_JOBS = false()


def galleries_that_wait(context: Context, filling: ColumnElement[bool] = NO_JOBS) -> dict[str, int]:
    """By id, each one's last item. One that such a job is filling waits for its end, or for a whole batch."""
    last = select(func.max(Sighting.item_id)).where(Sighting.gallery_id == Gallery.id).scalar_subquery()
    is_filled = exists().where(Job.gallery_id == Gallery.id, Job.state == "running", filling)
    is_due = Gallery.last_item_id - func.coalesce(last, 0) >= case((is_filled, BATCH), else_=1)
    with context.db.read() as session:
        due = select(Gallery.id, Gallery.last_item_id).where(Gallery.group_people, is_due)
        return dict(session.execute(due.order_by(Gallery.number)).all())


def group_a_batch(context: Context, maps: Maps, gallery_id: str) -> None:
    """It stores nothing if the gallery's people have changed meanwhile, so any number may run at once."""
    with context.db.read() as session:
        before = session.get(Gallery, gallery_id)
        if not (before and before.group_people and (tracks := read_window(session, before))):
            return
        version, ids = version_for(session, before), [one.item_id for one in tracks]
        found = read_vectors(maps, session, version.version, [GalleryItem.id.in_(ids)])
        certain = certainties(session, tracks)
    if found.ids.tolist() != ids:
        detail = f"Some items have no vector for version {version.version}. Promote that version again."
        raise ConflictError("vectors_missing", detail)
    people = np.array([one.person or 0 for one in tracks])
    numbers = link_arrivals(found.vectors, *cameras_and_times(tracks), people, version.threshold, certain)
    groups = defaultdict(list)
    for number, track in zip(numbers.tolist(), tracks, strict=True):
        groups[number].append(track)
    with context.db.write(gallery=before.name) as session:
        gallery = session.get(Gallery, gallery_id)
        if gallery and gallery.group_people and gallery.regroupings == before.regroupings:
            gallery.regroupings += 1
            _store(session, gallery, version.version, [*groups.values()])


def _store(session: Session, gallery: Gallery, version: int, groups: Sequence[Sequence[Track]]) -> None:
    """Where a group holds several people, the earliest keeps their id."""
    linked = [one.item_id for group in groups for one in group if not one.person]
    held = set(session.scalars(select(GalleryItem.id).where(GalleryItem.id.in_(linked))))
    by_person: dict[int, list[Track]] = {}
    strangers, touched = [], set[int]()
    for group in groups:
        known = sorted({one.person for one in group if one.person})
        own = [one for one in group if one.item_id in held]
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
