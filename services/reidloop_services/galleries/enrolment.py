"""Adding items to a gallery."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from sqlalchemy.orm import Session

from reidloop_engine.search import Vectors
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import insert_numbered, insert_rows, now
from reidloop_services.core.errors import InvalidError
from reidloop_services.core.objects import StalledError, discard, require_recent
from reidloop_services.galleries.embedding import embed_items, keep_images
from reidloop_services.galleries.entries import Entry
from reidloop_services.galleries.schemas import Enrolled, EnrolledVectors, GivenVectors, ItemView
from reidloop_services.galleries.service import MAX_TRIES, find_gallery, keeps_changing, version_for
from reidloop_services.galleries.tables import VECTOR_TYPE, Gallery, GalleryItem, GalleryVector
from reidloop_services.galleries.vectors import as_unit_vectors, find_maker
from reidloop_services.galleries.versions import change_tally, incoming_versions
from reidloop_services.jobs.attempt import LeaseLostError
from reidloop_services.jobs.idempotency import Submission, gallery_key
from reidloop_services.models.schemas import Framing
from reidloop_services.models.service import find_version
from reidloop_services.models.serving import ModelServer, require_image_count
from reidloop_services.models.tables import Version

FIRST_LABELS = ("person_id", "camera", "captured_at")  # stored digests count them even when empty


def enrol(
    models: ModelServer,
    name: str,
    entries: Sequence[Entry],
    on_insert: Callable[[Session, list[int]], None] = lambda *_: None,
    *,
    idempotency_key: str | None = None,
    request_id: int | None = None,
) -> Enrolled:
    """All entries or none. `on_insert` gets their ids in the transaction that adds them, and can refuse it.

    `request_id` names the keyed request that they are a part of.
    """
    context, images = models.context, [entry.photos for entry in entries]
    for entry in entries:
        entry.require_valid()
    key = gallery_key(name, idempotency_key)
    submission = Submission(key, preamble=_content(entries) if key else "")
    for _ in range(MAX_TRIES):
        with context.db.read() as session:
            before = find_gallery(session, name)
            if repeated := _repeated(session, submission):
                return _reply(*repeated, entries)
            versions = _versions_to_embed(session, before)
        require_image_count(sum(map(len, images)))
        vectors = {version.version: embed_items(models, version, images) for version in versions}
        stored_since = now()
        image_keys = [keep_images(models, before.id, own) if before.keep_images else None for own in images]
        try:
            with context.db.write(gallery=name) as session:
                gallery = session.get(Gallery, before.id)
                if gallery and gallery.keep_images == before.keep_images:
                    needed = [version.version for version in _versions_to_embed(session, gallery)]
                    overtaken = submission.earlier(session)
                    if vectors.keys() >= set(needed) and not overtaken:
                        if gallery.keep_images:
                            require_recent(context.settings, stored_since)
                        request = submission.record(session, gallery_id=gallery.id)
                        brought_by = request.id if request else request_id
                        ids = insert_items(
                            session, gallery, needed[0], entries, vectors, image_keys, brought_by
                        )
                        on_insert(session, ids)
                        if request:
                            request.version, request.item_ids = needed[0], ids
                        return _reply(needed[0], ids, entries)
                discard(session, *image_keys)  # the gallery changed while we embedded, so start again
        except (LeaseLostError, StalledError):
            context.store.delete(filter(None, image_keys))
            raise
    raise keeps_changing(name)


def enrol_vectors(
    context: Context, name: str, given: GivenVectors, idempotency_key: str | None = None
) -> EnrolledVectors:
    """All or none. They are stored as their own version made them, and mapped when they are read."""
    entries = [
        Entry(
            None, one.person_id, one.camera, one.captured_at, one.captured_until, one.track_id, one.metadata
        )
        for one in given.items
    ]
    for place, entry in enumerate(entries):
        try:
            entry.require_valid()
        except InvalidError as error:
            raise InvalidError(error.code, f"items.{place}: {error}") from None
    with context.db.read() as session:
        maker, _ = find_maker(session, given.model_version, version_for(session, find_gallery(session, name)))
    vectors = as_unit_vectors([one.vector for one in given.items], maker, "items.{}.vector".format)
    key = gallery_key(name, idempotency_key)
    content = f"{maker.version} {hashlib.sha256(vectors.data).hexdigest()} {_content(entries)}" if key else ""
    submission = Submission(key, preamble=content)
    with context.db.write(gallery=name) as session:
        gallery = find_gallery(session, name)
        if repeated := _repeated(session, submission):
            return EnrolledVectors.of(*repeated)
        own = version_for(session, gallery)
        find_maker(session, maker.version, own)  # a switch may have come between
        request = submission.record(session, gallery_id=gallery.id)
        brought_by = request.id if request else None
        made, no_images = {maker.version: vectors}, [None] * len(entries)
        ids = insert_items(session, gallery, own.version, entries, made, no_images, brought_by)
        if request:
            request.version, request.item_ids = own.version, ids
    return EnrolledVectors.of(own.version, ids)


def _repeated(session: Session, submission: Submission) -> tuple[int, list[int]] | None:
    """The version and the ids that the same request got before."""
    if (earlier := submission.earlier(session)) is None:
        return None
    submission.require_same_body(earlier)
    assert earlier.version is not None
    assert earlier.item_ids
    return earlier.version, earlier.item_ids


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
    """Their ids. `vectors` are by the version that made them, which is `version` or maps to it."""
    shared = {"gallery_id": gallery.id, "request_id": request_id, "created_at": now()}
    items = [
        {**shared, "image_key": image_key, **entry.labels()}
        for entry, image_key in zip(entries, image_keys, strict=True)
    ]
    ids = insert_numbered(session, GalleryItem, items)
    rows = [
        {"item_id": item_id, "version": made_by, "vector": vector.tobytes()}
        for made_by, made in vectors.items()
        for item_id, vector in zip(ids, made.astype(VECTOR_TYPE, copy=False), strict=True)
    ]
    insert_rows(session, GalleryVector, rows)
    gallery.version, gallery.last_item_id = version, ids[-1]
    gallery.item_count += len(ids)
    change_tally(gallery, added=Counter({frozenset(vectors): len(ids)}))
    return ids


def _reply(version: int, ids: Sequence[int], entries: Sequence[Entry]) -> Enrolled:
    items = [
        ItemView(id=item_id, **entry.labels(), **Framing.of(entry.photos))
        for item_id, entry in zip(ids, entries, strict=True)
    ]
    return Enrolled(model_version=version, items=items)


def _content(entries: Sequence[Entry]) -> str:
    """What is enrolled. File names and a form's boundary may differ between two tries."""
    parts = [
        [
            *(hashlib.sha256(photo.content).hexdigest() for photo in entry.photos),
            {name: one for name, one in entry.labels().items() if name in FIRST_LABELS or one is not None},
        ]
        for entry in entries
    ]
    return json.dumps(parts, default=str)
