"""Embedding kept images with a version that is about to go live. A later attempt goes on from here."""

from sqlalchemy import select

from reidloop_services.galleries.kept_images import embed_items, read_images
from reidloop_services.galleries.switching import backlog, moving_galleries
from reidloop_services.galleries.tables import VECTOR_TYPE, GalleryItem, GalleryVector
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.models.photos import Photo
from reidloop_services.models.service import find_version
from reidloop_services.models.serving import ModelServer
from reidloop_services.storage.store import MissingObjectError

BATCH = 64


def reembed(attempt: Attempt, number: int) -> None:
    models = ModelServer(attempt.context)
    with attempt.db.read() as session:
        version = find_version(session, number)
        due = backlog(number, moving_galleries(session, number))
        ids = session.scalars(due.with_only_columns(GalleryItem.id).order_by(GalleryItem.id)).all()
    for start in range(0, len(ids), BATCH):
        attempt.progress(start / len(ids))
        photos = _read_photos(attempt, list(ids[start : start + BATCH]))
        if not photos:
            continue
        vectors = dict(zip(photos, embed_items(models, version, [*photos.values()]), strict=True))
        with attempt.write() as (session, _):
            for item_id in session.scalars(select(GalleryItem.id).where(GalleryItem.id.in_(vectors))).all():
                vector = vectors[item_id].astype(VECTOR_TYPE).tobytes()
                session.merge(GalleryVector(item_id=item_id, version=number, vector=vector))


def _read_photos(attempt: Attempt, ids: list[int]) -> dict[int, list[Photo]]:
    def image_keys() -> dict[int, str]:
        with attempt.db.read() as session:
            rows = session.execute(
                select(GalleryItem.id, GalleryItem.image_key).where(GalleryItem.id.in_(ids))
            )
            return {item_id: key for item_id, key in rows if key}

    photos = {}
    for item_id, key in image_keys().items():
        try:
            photos[item_id] = [Photo(f"item {item_id}", one) for one in read_images(attempt.store, key)]
        except MissingObjectError:
            if item_id in image_keys():  # otherwise it was deleted a moment ago
                raise
    return photos
