"""Knowing what another import has already enrolled, however the archive was packed or named."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.db.base import now
from reidloop_services.db.bulk import insert_rows
from reidloop_services.galleries.entries import Entry
from reidloop_services.galleries.kept_images import keep_images
from reidloop_services.galleries.service import find_gallery
from reidloop_services.galleries.tables import Gallery, GalleryItem, ImportedItem
from reidloop_services.jobs.attempt import LeaseLostError
from reidloop_services.jobs.tables import Job
from reidloop_services.models.serving import ModelServer
from reidloop_services.objects.recording import StalledError, require_recent
from reidloop_services.objects.trash import discard

# Not the metadata, which names a recording by its path in the archive. Stored digests rely on this list.
LABELS = ("person_id", "camera", "captured_at", "captured_until", "track_id")


class Digests(NamedTuple):
    image_digest: bytes
    item_digest: bytes


def digests_of(job: Job, entry: Entry) -> Digests:
    images, labels = [hashlib.sha256(photo.content).hexdigest() for photo in entry.photos], entry.labels()
    return Digests(_digest(job.gallery_id, images[0]), _digest(images, [labels[name] for name in LABELS]))


def from_other_imports(session: Session, job: Job, wanted: Sequence[Digests]) -> set[Digests]:
    """The gallery's items that begin with the same image as one of these."""
    alike = select(ImportedItem.image_digest, ImportedItem.item_digest).where(
        ImportedItem.image_digest.in_([one.image_digest for one in wanted]),
        ImportedItem.job_number != job.number,
    )
    return {Digests(*row) for row in session.execute(alike)}


def complete_items(
    models: ModelServer, name: str, entries: Mapping[Digests, Entry], on_write: Callable[[Session, int], None]
) -> int:
    """Give these entries' items the crops and metadata that they lack, and say how many lacked any.

    `on_write` gets that number in the transaction, and can refuse it.
    """
    context = models.context
    alike = select(GalleryItem, ImportedItem).join(ImportedItem)
    alike = alike.where(ImportedItem.image_digest.in_([one.image_digest for one in entries]))

    def lacking(session: Session, crops: bool) -> list[tuple[GalleryItem, Entry]]:
        return [
            (item, entry)
            for item, own in session.execute(alike)
            if (entry := entries.get(Digests(own.image_digest, own.item_digest)))
            and ((crops and not item.image_key) or (entry.metadata and item.user_metadata is None))
        ]

    with context.db.read() as session:
        before = find_gallery(session, name)
        if not (due := lacking(session, before.keep_images)):
            return 0
    stored_since, bare = now(), [(item, entry) for item, entry in due if not item.image_key]
    keys = {item.id: keep_images(models, before.id, own.photos) for item, own in bare if before.keep_images}
    try:
        with context.db.write(gallery=name) as session:
            require_recent(context.settings, stored_since)
            gallery, unused = session.get(Gallery, before.id), dict(keys)
            crops = bool(gallery and gallery.keep_images and keys)
            due = lacking(session, crops)  # again, since an erasure or a rival may have come between
            on_write(session, len(due))
            for item, entry in due:
                if crops and not item.image_key:
                    item.image_key = unused.pop(item.id, None)
                if item.user_metadata is None:
                    item.user_metadata = entry.metadata
            discard(session, *unused.values())
    except (LeaseLostError, StalledError):
        context.store.delete(keys.values())
        raise
    return len(due)


def keep_digests(session: Session, job: Job, item_ids: Sequence[int], digests: Sequence[Digests]) -> None:
    rows = [
        {"item_id": item_id, "job_number": job.number, **own._asdict()}
        for item_id, own in zip(item_ids, digests, strict=True)
    ]
    insert_rows(session, ImportedItem, rows)


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).digest()[:16]
