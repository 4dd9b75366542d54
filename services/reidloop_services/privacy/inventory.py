"""What personal data is held, why and until when. Counts come from the rows, sizes from the store."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from reidloop_services.access.tables import AuditEntry
from reidloop_services.context import Context
from reidloop_services.domains.tables import EvaluationSet, Memory, MemoryItem, Upload
from reidloop_services.erased.tables import Erasure
from reidloop_services.footage.tables import Video
from reidloop_services.galleries.tables import Gallery, GalleryItem, GalleryVector, StoredSegment
from reidloop_services.idempotency.forgetting import LIFETIME
from reidloop_services.idempotency.tables import KeyedRequest
from reidloop_services.imports.job import IMPORT
from reidloop_services.jobs.tables import Artifact, Job
from reidloop_services.models.tables import Version
from reidloop_services.paging import Page
from reidloop_services.privacy.schemas import Holding
from reidloop_services.settings import Settings
from reidloop_services.storage import keys
from reidloop_services.transfers.tables import Transfer, TransferPart
from reidloop_services.updates.job import INGEST
from reidloop_services.updates.rewinding import IS_CHECKPOINT

PURGE = "The version goes live, or the upload's deadline passes with no job at work on it"
ERASURE = "The person is erased, or the site deleted"
RETENTION = "The item is erased or expires, or the gallery is deleted"
PURPOSES = {
    "archives": ("Uploads as they were sent, to learn from and for a retry", PURGE),
    "videos": (
        "Whole frames, which show bystanders, to cut crops from; then the crops until ingest reads them",
        "The video's crops are stored, or the upload's deadline passes",
    ),
    "training_images": ("Raw photographs that an update trains on", PURGE),
    "checkpoints": ("A classifier row for each person, to resume training and to make the memory", PURGE),
    "memory_images": ("Each is made from one person's photographs, and replayed against forgetting", ERASURE),
    "evaluation_images": ("Real photographs with blurred heads, to score each version", ERASURE),
    "person_ids": ("Who was trained on or held out, to keep the two apart in later footage", ERASURE),
    "gallery_vectors": ("To search; each item has them, with its person id, camera and time", RETENTION),
    "indexed_vectors": (
        "Compressed copies, with times and digests of ids, to search large galleries",
        RETENTION,
    ),
    "request_digests": (
        "Digests of enrolments and imports that had an idempotency key, to recognise a repeat",
        "A day has passed, or one of the request's items is removed",
    ),
    "gallery_crops": (
        "To re-embed a gallery for a new version",
        f"{RETENTION}, or keep_images is turned off",
    ),
    "import_archives": ("Imports as they were sent", "The import succeeds, or its deadline passes"),
    "transfer_parts": (
        "Pieces of archives that are still being sent",
        "The transfer ends or expires, or anyone is erased from its site or gallery",
    ),
    "suspect_labels": ("Paths and ids of training images that look mislabelled, to mend them", ERASURE),
    "trained_weights": ("Networks, maps and style models that learned from images", "Never unlearned"),
    "erasure_records": (
        "Digests of erased ids, to repeat a receipt and keep the person out",
        "Never deleted",
    ),
    "audit_entries": ("Which key did what", "REIDLOOP_AUDIT_RETENTION_DAYS have passed"),
    "unclaimed_objects": ("Being written, or waiting to be deleted", "The sweeper removes them"),
}


class Held(NamedTuple):
    kind: str
    amount: int
    keys: list[str | None]
    deadline: datetime | None = None


def take_inventory(context: Context) -> Page[Holding]:
    """One item for each kind, so there is never a next page. It lists the whole store."""
    with context.db.read() as session:
        held = [
            *_of_sites(session),
            *_of_galleries(session, context.settings),
            *_rest(session, context.settings),
        ]
    sizes = {found.key: found.size for prefix in keys.TOP_LEVEL for found in context.store.list(prefix)}
    unclaimed = sizes.keys() - {key for one in held for key in one.keys}
    items = []
    for one in [*held, Held("unclaimed_objects", len(unclaimed), [*unclaimed])]:
        stored = [sizes[key] for key in set(one.keys) if key in sizes]
        why, until = PURPOSES[one.kind]
        items.append(
            Holding(
                kind=one.kind,
                count=one.amount,
                objects=len(stored),
                bytes=sum(stored),
                why=why,
                until=until,
                deadline=one.deadline,
            )
        )
    return Page(items=items, next=None)


def _of_sites(session: Session) -> Iterator[Held]:
    uploads = session.scalars(select(Upload)).all()
    retained = [upload for upload in uploads if upload.archive_key]
    deadline = max((upload.retained_until for upload in retained), default=None)
    yield Held("archives", len(retained), [upload.archive_key for upload in retained], deadline)
    videos = session.scalars(select(Video)).all()
    of_videos = [key for video in videos for key in (video.key, video.crops_key) if key]
    of_videos += session.scalars(select(Artifact.key).where(Artifact.name.startswith("detections-")))
    uncut = sum(video.key is not None for video in videos)
    yield Held("videos", uncut, [*of_videos], deadline if of_videos else None)

    artifacts = (
        select(Artifact.key, Upload.retained_until, Upload.report, Job)
        .select_from(Artifact)
        .join(Job)
        .join(Upload)
    )
    packs = session.execute(artifacts.where(Artifact.name == "train")).all()
    images = sum(INGEST.output_of(row.Job).training_images or row.report["splits"]["train"] for row in packs)
    checkpoints = session.execute(artifacts.where(IS_CHECKPOINT)).all()
    for kind, count, rows in (
        ("training_images", images, packs),
        ("checkpoints", len(checkpoints), checkpoints),
    ):
        yield Held(
            kind, count, [row.key for row in rows], max((row.retained_until for row in rows), default=None)
        )

    memory = session.scalars(select(MemoryItem.key)).all()
    yield Held("memory_images", len(memory), [*memory])
    sets = session.scalars(select(EvaluationSet).where(EvaluationSet.key.is_not(None))).all()
    yield Held("evaluation_images", sum(one.images for one in sets), [one.key for one in sets])
    people = {(upload.domain_id, person) for upload in uploads for person in upload.train_people}
    people |= {(one.domain_id, person) for one in sets for person in one.people}
    yield Held("person_ids", len(people), [])
    reviews = [upload.label_review for upload in uploads if upload.label_review]
    yield Held("suspect_labels", sum(len(review["suspects"]) for review in reviews), [])


def _of_galleries(session: Session, settings: Settings) -> Iterator[Held]:
    newest = (
        select(Gallery.retention_days, func.max(GalleryItem.created_at))
        .join(GalleryItem)
        .group_by(Gallery.id)
    )
    has_crop = GalleryItem.image_key.is_not(None)

    def deadline(galleries: list[tuple[float | None, datetime]]) -> datetime | None:
        ends = [moment + timedelta(days=days) for days, moment in galleries if days]
        return max(ends) if ends and len(ends) == len(galleries) else None

    vectors = session.scalars(select(func.count(GalleryVector.item_id))).one()
    last_expiry = deadline([*session.execute(newest)])
    yield Held("gallery_vectors", vectors, [], last_expiry)
    segments = session.scalars(select(StoredSegment).where(StoredSegment.key.is_not(None))).all()
    indexed = sum(one.item_count + len(one.to_wipe) for one in segments)
    yield Held("indexed_vectors", indexed, [one.key for one in segments], last_expiry if segments else None)
    requests = select(func.count(), func.max(KeyedRequest.created_at)).where(
        KeyedRequest.body_digest.is_not(None), KeyedRequest.gallery_id.is_not(None)
    )
    digests, latest = session.execute(requests).one()
    yield Held("request_digests", digests, [], latest and latest + LIFETIME)
    crops = session.scalars(select(GalleryItem.image_key).where(has_crop)).all()
    yield Held("gallery_crops", len(crops), [*crops], deadline([*session.execute(newest.where(has_crop))]))
    imports = session.execute(select(Artifact.key, Job.created_at).join(Job).where(IMPORT.jobs)).all()
    last = _after(max((row.created_at for row in imports), default=None), settings.upload_retention_days)
    yield Held("import_archives", len(imports), [row.key for row in imports], last)


def _rest(session: Session, settings: Settings) -> Iterator[Held]:
    arrived = (
        select(TransferPart.key, Transfer.expires_at).join(Transfer).where(TransferPart.key.is_not(None))
    )
    parts = session.execute(arrived).all()
    last = max((part.expires_at for part in parts), default=None)
    yield Held("transfer_parts", len(parts), [part.key for part in parts], last)
    candidates = select(Artifact.key).where(Artifact.name.in_(("weights", "maps", "style")))
    queries = (*map(select, (Version.weights_key, Version.maps_key, Memory.style_key)), candidates)
    weights = {key for query in queries for key in session.scalars(query) if key}
    yield Held("trained_weights", len(weights), [*weights])
    yield Held("erasure_records", session.scalars(select(func.count(Erasure.person_digest))).one(), [])
    entries, newest = session.execute(select(func.count(AuditEntry.id), func.max(AuditEntry.at))).one()
    yield Held("audit_entries", entries, [], _after(newest, settings.audit_retention_days))


def _after(moment: datetime | None, days: float) -> datetime | None:
    return moment and moment + timedelta(days=days)
