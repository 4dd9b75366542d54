"""An item's images: the one vector that they give, and the one object that keeps them."""

import io
import zipfile
from collections.abc import Sequence

import numpy as np

from reidloop_engine.errors import DataError
from reidloop_engine.search import Vectors, track_vector
from reidloop_services.db.base import new_id
from reidloop_services.models.photos import Photo
from reidloop_services.models.serving import MAX_IMAGES, ModelServer
from reidloop_services.models.tables import Version
from reidloop_services.storage import keys
from reidloop_services.storage.store import Store

TRACK_SUFFIX, TRACK_FORMAT = ".track", 1  # a zip of the crops, whose comment is its format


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
