"""The cameras that a gallery's items name. Each query seeks in an index, and stops as soon as it can."""

from typing import Any

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from reidloop_engine.search.centring import FEWEST_IN_A_CAMERA, FEWEST_ITEMS, cameras_to_centre
from reidloop_services.galleries.tables import Gallery, GalleryItem


def camera_names(session: Session, gallery: Gallery, limit: int | None = None) -> list[str]:
    """The first by name. It steps from each camera to the next, where DISTINCT would read every item."""
    own = select(GalleryItem.camera).filter_by(gallery_id=gallery.id).order_by(GalleryItem.camera).limit(1)
    first = own.where(GalleryItem.camera > "").scalar_subquery()
    found = select(first.label("camera")).cte(recursive=True)
    following = own.where(GalleryItem.camera > found.c.camera).correlate(found).scalar_subquery()
    found = found.union_all(select(following).select_from(found).where(found.c.camera.is_not(None)))
    return [*filter(None, session.scalars(select(found.c.camera).limit(limit)))]


def centred_cameras(session: Session, gallery: Gallery) -> list[str]:
    """Those that searches centre."""
    if not gallery.centre_cameras:
        return []

    def count(rows: Select[Any], most: int) -> int:
        return session.scalar(select(func.count()).select_from(rows.limit(most).subquery())) or 0

    own, people = select(GalleryItem.person_id).filter_by(gallery_id=gallery.id), {}
    for camera in camera_names(session, gallery):
        seen = own.filter_by(camera=camera)
        named = seen.where(GalleryItem.person_id.is_not(None)).distinct().order_by(GalleryItem.person_id)
        people[camera] = sum(
            count(rows, FEWEST_IN_A_CAMERA) for rows in (named, seen.filter_by(person_id=None))
        )
    return sorted(cameras_to_centre(people, count(own.where(GalleryItem.camera > ""), FEWEST_ITEMS)))
