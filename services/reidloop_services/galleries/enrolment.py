"""Adding items to a gallery."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy.orm import Session

from reidloop_engine.index import Vectors
from reidloop_services.db.base import as_utc, new_id
from reidloop_services.galleries.schemas import Enrolled, ItemView
from reidloop_services.galleries.service import find_gallery, version_for
from reidloop_services.galleries.switching import incoming_versions
from reidloop_services.galleries.tables import VECTOR_TYPE, Gallery, GalleryItem, GalleryVector
from reidloop_services.jobs.attempt import LeaseLostError
from reidloop_services.models.service import find_version
from reidloop_services.models.serving import ModelServer, Photo
from reidloop_services.models.tables import Version
from reidloop_services.names import require_ids
from reidloop_services.privacy.trash import discard
from reidloop_services.storage import keys


@dataclass(frozen=True)
class Entry:
    photo: Photo
    person_id: str | None = None
    camera: str | None = None
    captured_at: datetime | None = None


def enrol(
    models: ModelServer,
    name: str,
    entries: Sequence[Entry],
    on_insert: Callable[[Session], None] = lambda _: None,
) -> Enrolled:
    """All entries or none. `on_insert` runs in the transaction that adds them, and can refuse it."""
    context = models.context
    require_ids(*(text for entry in entries for text in (entry.person_id, entry.camera)))
    while True:
        with context.db.read() as session:
            before = find_gallery(session, name)
            versions = _versions_to_embed(session, before)
        photos = [entry.photo for entry in entries]
        vectors = {version.version: models.embed(version, photos) for version in versions}
        image_keys = [
            context.store.put_bytes(f"{keys.gallery(before.id)}images/{new_id()}", photo.content)
            if before.keep_images
            else None
            for photo in photos
        ]
        try:
            with context.db.write() as session:
                gallery = session.get(Gallery, before.id)
                if gallery and gallery.keep_images == before.keep_images:
                    needed = [version.version for version in _versions_to_embed(session, gallery)]
                    if vectors.keys() >= set(needed):
                        on_insert(session)
                        return _insert(session, gallery, needed[0], entries, vectors, image_keys)
                discard(session, *image_keys)  # the gallery changed while we embedded, so start again
        except LeaseLostError:
            context.store.delete(filter(None, image_keys))
            raise


def _versions_to_embed(session: Session, gallery: Gallery) -> list[Version]:
    """The gallery's own comes first."""
    own = version_for(session, gallery)
    incoming = incoming_versions(session) - {own.version} if gallery.keep_images else set()
    return [own, *(find_version(session, number) for number in incoming)]


def _insert(
    session: Session,
    gallery: Gallery,
    version: int,
    entries: Sequence[Entry],
    vectors: Mapping[int, Vectors],
    image_keys: Sequence[str | None],
) -> Enrolled:
    items = [
        GalleryItem(
            gallery_id=gallery.id,
            person_id=entry.person_id or None,
            camera=entry.camera or None,
            captured_at=entry.captured_at and as_utc(entry.captured_at),
            image_key=image_key,
        )
        for entry, image_key in zip(entries, image_keys, strict=True)
    ]
    session.add_all(items)
    session.flush()
    session.add_all(
        GalleryVector(item_id=item.id, version=made_by, vector=vector.astype(VECTOR_TYPE).tobytes())
        for made_by, rows in vectors.items()
        for item, vector in zip(items, rows, strict=True)
    )
    gallery.version, gallery.last_item_id = version, max(item.id for item in items)
    views = [ItemView.model_validate(item, from_attributes=True) for item in items]
    return Enrolled(model_version=version, items=views)
