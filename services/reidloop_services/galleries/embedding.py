"""Turning an item's images into its vector, and keeping them so that a later version can do that again."""

import io
import zipfile
from collections.abc import Mapping, Sequence

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.errors import DataError
from reidloop_engine.search import Vectors, track_vector
from reidloop_services.core.db.base import new_id
from reidloop_services.core.storage import keys
from reidloop_services.core.storage.store import MissingObjectError, Store
from reidloop_services.galleries.tables import VECTOR_TYPE, Gallery, GalleryItem, GalleryVector
from reidloop_services.galleries.versions import backlog, change_tally, count_vectors, moving_galleries
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.models.schemas import Photo
from reidloop_services.models.service import find_version
from reidloop_services.models.serving import MAX_IMAGES, ModelServer
from reidloop_services.models.tables import Version

TRACK_SUFFIX, TRACK_FORMAT = ".track", 1  # a zip of the crops, whose comment is its format

BATCH = 64


def embed_items(models: ModelServer, version: Version, items: Sequence[Sequence[Photo]]) -> Vectors:
    """A track's vector is the mean of its images', as a query's is."""
    photos = [photo for own in items for photo in own]
    starts = range(0, len(photos), MAX_IMAGES)
    vectors = np.concatenate([models.embed(version, photos[start : start + MAX_IMAGES]) for start in starts])
    by_item = np.split(vectors, np.cumsum([len(own) for own in items])[:-1])
    return np.stack([own[0] if len(own) == 1 else track_vector(own) for own in by_item])


def keep_images(models: ModelServer, gallery_id: str, photos: Sequence[Photo]) -> str:
    """The object's key. A track's crops are all kept, so that a new version embeds the same track."""
    key = f"{keys.gallery(gallery_id)}images/{new_id()}"
    store, files = models.context.store, [models.visible_only(photo) for photo in photos]
    if len(files) == 1:
        return store.put_bytes(key, files[0])
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.comment = b"%d" % TRACK_FORMAT
        for number, file in enumerate(files):
            archive.writestr(zipfile.ZipInfo(str(number)), file)
    return store.put_bytes(key + TRACK_SUFFIX, packed.getvalue())


def read_images(store: Store, key: str) -> list[bytes]:
    if not key.endswith(TRACK_SUFFIX):
        return [store.get(key)]
    with zipfile.ZipFile(io.BytesIO(store.get(key))) as archive:
        if (found := int(archive.comment)) > TRACK_FORMAT:
            raise DataError(f"The track's images have format {found}. Upgrade reidloop.")
        return [archive.read(name) for name in archive.namelist()]


# Embedding kept images with a version that is about to go live. A later attempt goes on from here.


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
            _add_vectors(session, number, vectors)


def _add_vectors(session: Session, version: int, vectors: Mapping[int, Vectors]) -> None:
    """To those of the items that still exist."""
    chosen = GalleryItem.id.in_(vectors)
    items = session.execute(select(GalleryItem.id, Gallery).join(Gallery).where(chosen)).all()
    before = {gallery: count_vectors(session, gallery, chosen) for gallery in {one for _, one in items}}
    for item_id, _ in items:
        vector = vectors[item_id].astype(VECTOR_TYPE).tobytes()
        session.merge(GalleryVector(item_id=item_id, version=version, vector=vector))
    for gallery, tally in before.items():
        change_tally(gallery, tally, count_vectors(session, gallery, chosen))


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
