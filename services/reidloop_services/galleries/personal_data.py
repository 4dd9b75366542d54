"""Removing items and whole galleries, with their vectors and crops, and telling their indexes."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from sqlalchemy import BigInteger, ColumnElement, bindparam, delete, func, select
from sqlalchemy.orm import Session

from reidloop_services.core.context import Context
from reidloop_services.core.db.base import now
from reidloop_services.core.db.sqlite import require_room_to_delete
from reidloop_services.core.objects import discard
from reidloop_services.core.personal_data import Erasing, Held, Kind, PersonalData, Place
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage import keys
from reidloop_services.erased.personal_data import abandon_jobs
from reidloop_services.galleries.service import stop_keeping_images
from reidloop_services.galleries.tables import (
    ApiProcess,
    CameraWatch,
    Gallery,
    GalleryItem,
    GalleryVector,
    ImportedItem,
    LearnedCameras,
    Removal,
    StoredSegment,
)
from reidloop_services.galleries.versions import change_tally, count_vectors
from reidloop_services.jobs.idempotency import KeyedRequest, forget_bodies
from reidloop_services.jobs.tables import Job

ITEMS_PER_TRANSACTION = 5000

RETENTION = "The item is erased or expires, or the gallery is deleted"
VECTORS = Kind(
    "gallery_vectors", "To search; each item has them, with its ids, times and metadata", RETENTION
)
IDS = Kind("gallery_person_ids", "Who each item shows, to name a match", RETENTION)
INDEXED = Kind(
    "indexed_vectors",
    "Compressed copies, with times and digests of ids, to search large galleries",
    RETENTION,
)
CROPS = Kind(
    "gallery_crops", "To re-embed a gallery for a new version", f"{RETENTION}, or it stops keeping images"
)


def remove_items(session: Session, gallery: Gallery, chosen: ColumnElement[bool]) -> dict[str, int]:
    """How many items, vectors and crops went."""
    own = GalleryItem.gallery_id == gallery.id
    tally = count_vectors(session, gallery, chosen)
    forget_bodies(session, KeyedRequest.id.in_(select(GalleryItem.request_id).where(own, chosen)))
    removed = session.execute(
        delete(GalleryItem).where(own, chosen).returning(GalleryItem.id, GalleryItem.image_key)
    ).all()
    ids, image_keys = sorted(item_id for item_id, _ in removed), [key for _, key in removed if key]
    if ids:
        discard(session, *image_keys)
        gallery.removals += 1
        gallery.item_count -= len(ids)
        change_tally(gallery, gone=tally)
        gallery.last_item_id = session.scalar(select(func.max(GalleryItem.id)).where(own)) or 0
        if not gallery.last_item_id:
            gallery.version = None
        session.add(Removal(gallery_id=gallery.id, number=gallery.removals, item_ids=ids))
        _mark_in_segments(session, gallery, ids)
    vectors = sum(len(versions) * items for versions, items in tally.items())
    return {"items": len(ids), "vectors": vectors, "crops": len(image_keys)}


def expire_gallery_items(context: Context) -> None:
    while _expire_some_items(context):
        context.db.forget_deleted_rows()


def _expire_some_items(context: Context) -> bool:
    with context.db.write() as session:
        for gallery in session.scalars(select(Gallery).where(Gallery.retention_days.is_not(None))).all():
            oldest = now() - timedelta(days=gallery.retention_days or 0)
            due = select(GalleryItem.id).where(
                GalleryItem.gallery_id == gallery.id, GalleryItem.created_at < oldest
            )
            if ids := session.scalars(due.limit(ITEMS_PER_TRANSACTION)).all():
                remove_items(session, gallery, GalleryItem.id.in_(ids))
                return True
    return False


def _mark_in_segments(session: Session, gallery: Gallery, ids: Sequence[int]) -> None:
    own = select(StoredSegment).where(StoredSegment.gallery_id == gallery.id)
    marked: dict[int, int] = {}  # by version
    for segment in session.scalars(own.order_by(StoredSegment.last_item_id)).all():
        start, end = marked.get(segment.version, 0), bisect_right(ids, segment.last_item_id)
        marked[segment.version] = end
        if end - start == segment.item_count:
            discard(session, segment.key)
            session.delete(segment)
        elif end > start:
            segment.item_count -= end - start
            segment.to_wipe = [*segment.to_wipe, *ids[start:end]]


class Galleries(PersonalData):
    backed_up = (Gallery, GalleryItem, GalleryVector, ImportedItem, CameraWatch, LearnedCameras)
    left_out = (StoredSegment, Removal, ApiProcess)  # indexes are built again, by other processes
    objects = (GalleryItem.image_key, StoredSegment.key)
    kinds = (VECTORS, IDS, INDEXED, CROPS)
    expiries = (expire_gallery_items, stop_keeping_images)
    erased_from = ("gallery",)

    def places(self, session: Session) -> Iterator[Place]:
        return (Place("gallery", *row) for row in session.execute(select(Gallery.id, Gallery.name)))

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        galleries, last = {one.id: one for one in session.scalars(select(Gallery))}, {}
        owner = GalleryItem.gallery_id
        items = select(owner, func.max(GalleryItem.created_at), func.count(GalleryItem.person_id.distinct()))
        for id, newest, people in session.execute(items.group_by(owner)):
            last[id] = expiry(galleries[id], newest)
            yield Held(IDS, id, None, last[id], people)
        for id, vectors in session.execute(select(owner, func.count()).join(GalleryVector).group_by(owner)):
            yield Held(VECTORS, id, None, last[id], vectors)
        for one in session.scalars(select(StoredSegment).where(StoredSegment.key.is_not(None))):
            yield Held(
                INDEXED, one.gallery_id, one.key, last.get(one.gallery_id), one.item_count + len(one.to_wipe)
            )
        crops = select(owner, GalleryItem.image_key, GalleryItem.created_at)
        for id, key, enrolled_at in session.execute(crops.where(GalleryItem.image_key.is_not(None))):
            yield Held(CROPS, id, key, expiry(galleries[id], enrolled_at))

    def known_ids(self, session: Session, place: Place) -> Iterator[str]:
        enrolled = select(GalleryItem.person_id).filter_by(gallery_id=place.id).distinct()
        return filter(None, session.scalars(enrolled))

    def erase(self, session: Session, erasing: Erasing) -> None:
        gallery = session.get_one(Gallery, erasing.place.id)
        own = select(GalleryItem.id).filter_by(gallery_id=gallery.id)
        # As text, since a grouped person may have more items than a statement may have parameters.
        listed = bindparam(None, [*erasing.item_ids], expanding=True, literal_execute=True, type_=BigInteger)
        named, theirs = GalleryItem.id.in_(listed), GalleryItem.person_id.in_(erasing.people)
        erasing.item_ids &= {*session.scalars(own.where(named)), *erasing.learned_items}
        people = session.scalars(own.with_only_columns(GalleryItem.person_id).where(theirs)).all()
        erasing.found.update(filter(None, people))
        require_room_to_delete(session, len(erasing.item_ids) + len(people))
        renamed = session.scalars(own.where(theirs, GalleryItem.is_renamed.is_(True))).all()
        erasing.item_ids.update(renamed)  # so that a restore erases them under their earlier person id too
        for chosen in (named, theirs):  # apart, so that each uses its index
            erasing.removed.update(remove_items(session, gallery, chosen))

    def delete(self, session: Session, erasing: Erasing) -> None:
        gallery = session.get_one(Gallery, erasing.place.id)
        require_room_to_delete(session, gallery.item_count)
        erasing.removed["items"] = gallery.item_count
        abandon_jobs(session, Job.gallery_id == gallery.id)
        discard(session, keys.gallery(gallery.id))
        session.delete(gallery)


def expiry(gallery: Gallery, enrolled_at: datetime) -> datetime | None:
    days = gallery.retention_days
    return enrolled_at + timedelta(days=days) if days else None
