"""Knowing what another import has already enrolled, however the archive was packed or named."""

import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.db.bulk import insert_rows
from reidloop_services.galleries.entries import Entry
from reidloop_services.galleries.tables import ImportedItem
from reidloop_services.jobs.tables import Job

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


def keep_digests(session: Session, job: Job, item_ids: Sequence[int], digests: Sequence[Digests]) -> None:
    rows = [
        {"item_id": item_id, "job_number": job.number, **own._asdict()}
        for item_id, own in zip(item_ids, digests, strict=True)
    ]
    insert_rows(session, ImportedItem, rows)


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).digest()[:16]
