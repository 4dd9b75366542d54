from collections.abc import Iterator
from datetime import datetime, timedelta

from sqlalchemy import BigInteger, bindparam, func, select
from sqlalchemy.orm import Session

from reidloop_services.db.sqlite import require_room_to_delete
from reidloop_services.declaration import Erasing, Held, Kind, PersonalData, Place
from reidloop_services.erased.jobs import abandon_jobs
from reidloop_services.galleries.removal import expire_gallery_items, remove_items
from reidloop_services.galleries.service import stop_keeping_images
from reidloop_services.galleries.tables import (
    ApiProcess,
    Gallery,
    GalleryItem,
    GalleryVector,
    Removal,
    StoredSegment,
)
from reidloop_services.jobs.tables import Job
from reidloop_services.objects.trash import discard
from reidloop_services.settings import Settings
from reidloop_services.storage import keys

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


class Galleries(PersonalData):
    backed_up = (Gallery, GalleryItem, GalleryVector)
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
        erasing.item_ids = set(session.scalars(own.where(named)))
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
