"""Creating, changing and reading galleries."""

from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import Select, bindparam, false, func, insert, select, update
from sqlalchemy.orm import Session

from reidloop_engine.search.centring import FEWEST_IN_A_CAMERA, FEWEST_ITEMS, cameras_to_centre
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import next_number, now
from reidloop_services.core.errors import NotFoundError, UnavailableError
from reidloop_services.core.names import is_valid_name, require_name
from reidloop_services.core.objects import Trash
from reidloop_services.core.paging import Page, Paging
from reidloop_services.galleries.schemas import GalleryOptions, GalleryView, MadeBy
from reidloop_services.galleries.tables import Gallery, GalleryItem
from reidloop_services.galleries.versions import count_by_maker
from reidloop_services.models.maps import retained_by, routes_to
from reidloop_services.models.service import find_version, live_number, require_live
from reidloop_services.models.tables import Version

MAX_TRIES = 8  # of a search or an enrolment, which starts again when the gallery changes under it


# The cameras that a gallery's items name. Each query seeks in an index, and stops as soon as it can.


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


def keeps_changing(name: str) -> UnavailableError:
    return UnavailableError("unavailable", f"The gallery {name!r} keeps changing. Try again shortly.")


def find_gallery(session: Session, name: str) -> Gallery:
    if is_valid_name(name) and (gallery := session.scalar(select(Gallery).where(Gallery.name == name))):
        return gallery
    raise NotFoundError(
        "gallery_not_found", f"There is no gallery {name!r}. Check the name, or create it first."
    )


def version_for(session: Session, gallery: Gallery) -> Version:
    """The live one, unless no map leads there from some of the gallery's vectors."""
    return require_live(session) if gallery.version is None else find_version(session, gallery.version)


OF_GALLERY = (
    *(Gallery.id, Gallery.name, Gallery.version, Gallery.last_item_id, Gallery.removals),
    *(Gallery.centre_cameras, Gallery.group_people, Gallery.recording_url),
)
OF_VERSION = (
    *(Version.version, Version.recipe, Version.weights_key),
    *(Version.threshold, Version.calibration, Version.threshold_pairs),
)
WITH_ITS_VERSION = select(*OF_GALLERY, *OF_VERSION).where(
    Gallery.name == bindparam("name"), Version.version == Gallery.version
)


def find_to_search(context: Context, name: str) -> tuple[Gallery, Version]:
    """Both as they are at one moment. They may hold only the columns above."""
    if is_valid_name(name) and (found := context.db.ask(WITH_ITS_VERSION, name=name)):
        values = iter(found[0])
        gallery = Gallery(**{column.key: next(values) for column in OF_GALLERY})
        return gallery, Version(**{column.key: next(values) for column in OF_VERSION})
    with context.db.read() as session:
        gallery = find_gallery(session, name)
        return gallery, version_for(session, gallery)


def put_gallery(context: Context, name: str, options: GalleryOptions) -> tuple[GalleryView, bool]:
    """The gallery, and whether it is new."""
    require_name(name)
    if options.keep_images:
        context.settings.require_photographs("keep_images")
    with context.db.write() as session:
        existing = session.scalar(select(Gallery).where(Gallery.name == name))
        gallery = existing or Gallery(name=name, number=next_number(session, Gallery.number))
        for field, value in options.model_dump(exclude_unset=True).items():
            setattr(gallery, field, value)
        session.add(gallery)
        session.flush()
        if not gallery.keep_images:
            _discard_images(session, gallery)
        return _describe(session, [gallery])[0], existing is None


def stop_keeping_images(context: Context) -> None:
    """Of the galleries that kept them before the installation stopped keeping photographs."""
    if context.settings.keep_photographs:
        return
    with context.db.write() as session:
        for gallery in session.scalars(select(Gallery).where(Gallery.keep_images)).all():
            gallery.keep_images = False
            _discard_images(session, gallery)


def _discard_images(session: Session, gallery: Gallery) -> None:
    has_image = (GalleryItem.gallery_id == gallery.id) & GalleryItem.image_key.is_not(None)
    session.execute(insert(Trash).from_select(["key"], select(GalleryItem.image_key).where(has_image)))
    session.execute(update(GalleryItem).where(has_image).values(image_key=None))


def get_gallery(context: Context, name: str) -> GalleryView:
    with context.db.read() as session:
        gallery = find_gallery(session, name)
        details = {
            "versions": _makers(session, gallery),
            "centred_cameras": centred_cameras(session, gallery),
        }
        return _describe(session, [gallery])[0].model_copy(update=details)


def get_summary(context: Context, name: str) -> GalleryView:
    """As a list gives it, without the details that take reading its items."""
    with context.db.read() as session:
        return _describe(session, [find_gallery(session, name)])[0]


def list_cameras(context: Context, name: str, limit: int) -> list[str]:
    with context.db.read() as session:
        return camera_names(session, find_gallery(session, name), limit)


def list_galleries(
    context: Context, paging: Paging, names: Collection[str] | None = None
) -> Page[GalleryView]:
    query = select(Gallery) if names is None else select(Gallery).where(Gallery.name.in_(names))
    with context.db.read() as session:
        galleries, cursors = paging.fetch(session, query, Gallery.number)
        return Page(items=_describe(session, galleries), **cursors)


def missing_galleries(context: Context, names: Collection[str]) -> list[str]:
    with context.db.read() as session:
        known = session.scalars(select(Gallery.name).where(Gallery.name.in_([*filter(is_valid_name, names)])))
        return sorted(set(names).difference(known))


def options_by_id(session: Session) -> dict[str, GalleryOptions]:
    galleries = session.scalars(select(Gallery))
    return {one.id: GalleryOptions.model_validate(one, from_attributes=True) for one in galleries}


def count_items(session: Session, gallery_ids: Sequence[str]) -> dict[str, int]:
    counts = select(Gallery.id, Gallery.item_count).where(Gallery.id.in_(gallery_ids))
    return dict(session.execute(counts).all())


def _makers(session: Session, gallery: Gallery) -> list[MadeBy]:
    if gallery.version is None:
        return []
    routes = routes_to(session, gallery.version)
    return [
        MadeBy(
            version=maker,
            items=items,
            mapped=bool(routes[maker]),
            retained=retained_by(session, routes[maker]),
        )
        for maker, items in sorted(count_by_maker(gallery, routes).items())
    ]


def _describe(session: Session, galleries: Sequence[Gallery]) -> list[GalleryView]:
    counts, live = count_items(session, [gallery.id for gallery in galleries]), live_number(session)
    return [
        GalleryView(
            name=gallery.name,
            keep_images=gallery.keep_images,
            retention_days=gallery.retention_days,
            centre_cameras=gallery.centre_cameras,
            group_people=gallery.group_people,
            recording_url=gallery.recording_url,
            item_count=counts.get(gallery.id, 0),
            model_version=live if gallery.version is None else gallery.version,
            created_at=gallery.created_at,
        )
        for gallery in galleries
    ]


# What new options would cost a gallery, for whoever must confirm them.


def count_lost_to(context: Context, name: str, options: GalleryOptions) -> tuple[int, int]:
    """The crops that these options would delete, and the items that would expire at once."""
    days = options.retention_days
    crops = false() if options.keep_images else GalleryItem.image_key.is_not(None)
    expired = GalleryItem.created_at < now() - timedelta(days=days) if days else false()
    with context.db.read() as session:
        own = select(func.count(GalleryItem.id)).filter_by(gallery_id=find_gallery(session, name).id)
        return session.scalars(own.where(crops)).one(), session.scalars(own.where(expired)).one()
