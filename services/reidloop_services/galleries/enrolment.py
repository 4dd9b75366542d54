"""Adding items to a gallery."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import insert
from sqlalchemy.orm import Session

from reidloop_engine.data.listing import clean_id
from reidloop_engine.index import Vectors
from reidloop_services.db.base import Json, as_utc, new_id, now
from reidloop_services.galleries.schemas import Enrolled, ItemView
from reidloop_services.galleries.service import MAX_TRIES, find_gallery, keeps_changing, version_for
from reidloop_services.galleries.switching import incoming_versions
from reidloop_services.galleries.tables import VECTOR_TYPE, Gallery, GalleryItem, GalleryVector
from reidloop_services.idempotency.submissions import Submission, gallery_key
from reidloop_services.jobs.attempt import LeaseLostError
from reidloop_services.models.service import find_version
from reidloop_services.models.serving import ModelServer, Photo
from reidloop_services.models.tables import Version
from reidloop_services.names import require_ids
from reidloop_services.objects.recording import StalledError, require_recent
from reidloop_services.objects.trash import discard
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
    *,
    idempotency_key: str | None = None,
    request_id: int | None = None,
) -> Enrolled:
    """All entries or none. `on_insert` runs in the transaction that adds them, and can refuse it.

    `request_id` names the keyed request that they are a part of.
    """
    context = models.context
    require_ids(*(text for entry in entries for text in (entry.person_id, entry.camera)))
    key = gallery_key(name, idempotency_key)
    submission = Submission(key, preamble=_content(entries) if key else "")
    for _ in range(MAX_TRIES):
        with context.db.read() as session:
            before = find_gallery(session, name)
            if earlier := submission.earlier(session):
                submission.require_same_body(earlier)
                assert earlier.version
                assert earlier.item_ids
                return _reply(earlier.version, earlier.item_ids, entries)
            versions = _versions_to_embed(session, before)
        photos = [entry.photo for entry in entries]
        vectors = {version.version: models.embed(version, photos) for version in versions}
        stored_since = now()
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
                    overtaken = submission.earlier(session)
                    if vectors.keys() >= set(needed) and not overtaken:
                        on_insert(session)
                        if gallery.keep_images:
                            require_recent(context.settings, stored_since)
                        request = submission.record(session, gallery_id=gallery.id)
                        brought_by = request.id if request else request_id
                        ids = insert_items(
                            session, gallery, needed[0], entries, vectors, image_keys, brought_by
                        )
                        if request:
                            request.version, request.item_ids = needed[0], ids
                        return _reply(needed[0], ids, entries)
                discard(session, *image_keys)  # the gallery changed while we embedded, so start again
        except (LeaseLostError, StalledError):
            context.store.delete(filter(None, image_keys))
            raise
    raise keeps_changing(name)


def _versions_to_embed(session: Session, gallery: Gallery) -> list[Version]:
    """The gallery's own comes first."""
    own = version_for(session, gallery)
    incoming = incoming_versions(session) - {own.version} if gallery.keep_images else set()
    return [own, *(find_version(session, number) for number in incoming)]


def insert_items(
    session: Session,
    gallery: Gallery,
    version: int,
    entries: Sequence[Entry],
    vectors: Mapping[int, Vectors],
    image_keys: Sequence[str | None],
    request_id: int | None = None,
) -> list[int]:
    """Their ids. `vectors` are by the version that made them, and must include the gallery's `version`."""
    items = [
        {"gallery_id": gallery.id, "image_key": image_key, "request_id": request_id, **_labels(entry)}
        for entry, image_key in zip(entries, image_keys, strict=True)
    ]
    adding = insert(GalleryItem).returning(GalleryItem.id, sort_by_parameter_order=True)
    ids = [*session.scalars(adding.execution_options(render_nulls=True), items)]
    rows = [
        {"item_id": item_id, "version": made_by, "vector": vector.astype(VECTOR_TYPE).tobytes()}
        for made_by, made in vectors.items()
        for item_id, vector in zip(ids, made, strict=True)
    ]
    session.execute(insert(GalleryVector), rows)
    gallery.version, gallery.last_item_id = version, ids[-1]
    gallery.item_count += len(ids)
    return ids


def _labels(entry: Entry) -> Json:
    return {
        "person_id": clean_id(entry.person_id or "") or None,
        "camera": clean_id(entry.camera or "") or None,
        "captured_at": entry.captured_at and as_utc(entry.captured_at),
    }


def _reply(version: int, ids: Sequence[int], entries: Sequence[Entry]) -> Enrolled:
    items = [ItemView(id=item_id, **_labels(entry)) for item_id, entry in zip(ids, entries, strict=True)]
    return Enrolled(model_version=version, items=items)


def _content(entries: Sequence[Entry]) -> str:
    """What is enrolled. File names and a form's boundary may differ between two tries."""
    parts = [[hashlib.sha256(entry.photo.content).hexdigest(), _labels(entry)] for entry in entries]
    return json.dumps(parts, default=str)
