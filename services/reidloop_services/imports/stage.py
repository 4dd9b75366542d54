"""The import stage, which enrols those of an archive's items that the gallery does not have yet."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.data.archives import Files
from reidloop_engine.data.checks import check_ids, screen
from reidloop_engine.data.listing import Listing, Report, Row
from reidloop_engine.errors import DataError
from reidloop_engine.video.cutting import NO_CROPS
from reidloop_services.core.db.base import as_utc, insert_rows, now
from reidloop_services.core.objects import StalledError, discard, require_recent
from reidloop_services.erased.people import erased_people
from reidloop_services.galleries.embedding import keep_images
from reidloop_services.galleries.enrolment import enrol
from reidloop_services.galleries.entries import Entry
from reidloop_services.galleries.service import find_gallery
from reidloop_services.galleries.tables import Gallery, GalleryItem, ImportedItem
from reidloop_services.imports.job import ENROL, IMPORT, Enrolling, ImportResult
from reidloop_services.imports.personal_data import purge_import
from reidloop_services.jobs.attempt import Attempt, LeaseLostError
from reidloop_services.jobs.idempotency import KeyedRequest
from reidloop_services.jobs.tables import Job
from reidloop_services.models.schemas import Photo
from reidloop_services.models.serving import ModelServer
from reidloop_services.sites.tables import Upload
from reidloop_services.uploads.archives import Archive, findings_of, open_archive
from reidloop_services.uploads.erasing import crops_to_read

# Not the metadata, which names a recording by its path in the archive. Stored digests rely on this list.
LABELS = ("person_id", "camera", "captured_at", "captured_until", "track_id")

BATCH = 32  # images, and the rest of the last track
SCREENING_SHARE = 0.1
TRACK_IMAGES = 16  # of a longer track, so many are used, evenly spread


# The items that an archive's images make.


def by_item(rows: Sequence[Row], whole_tracks: bool) -> list[list[Row]]:
    runs = groupby(enumerate(rows), lambda pair: (whole_tracks and pair[1].track) or pair[0])
    return [[row for _, row in run] for _, run in runs]


def as_entry(rows: Sequence[Row], files: Files, listing: Listing, whole_tracks: bool) -> Entry:
    """A track's metadata says where in the footage it is."""
    first, spread = rows[0], np.linspace(0, len(rows) - 1, min(len(rows), TRACK_IMAGES)).round().astype(int)
    photos = [Photo(rows[place].path, files[rows[place].path].load()) for place in spread]
    times = sorted(as_utc(listing.captured_at[row.path]) for row in rows if row.path in listing.captured_at)
    entry = Entry(photos, first.person_id, first.camera, next(iter(times), None))
    if (track := first.track) is None:
        return entry
    where: dict[str, object] = {"recording": track.recording or None}
    if whole_tracks:
        where |= {"first_frame": track.first_frame, "last_frame": track.last_frame}
        entry = replace(entry, captured_until=max(times, default=None))
    else:
        where["frame"] = first.frame
    if origin := first.origin:
        where["recording"] = track.recording or track.camera
        mark = origin.first if whole_tracks else origin.crop
        where |= {"second": mark.second, "box": list(mark.box)}
    if origin and whole_tracks:  # which begins before its first crop, and ends after its last
        where |= {"last_second": origin.last.second, "last_box": list(origin.last.box)}
        if origin.start and first.path in listing.captured_at:
            timed = origin.with_crop_at(as_utc(listing.captured_at[first.path]))
            entry = replace(
                entry, captured_at=timed.time_of(origin.first), captured_until=timed.time_of(origin.last)
            )
    known = {name: value for name, value in where.items() if value is not None}
    return replace(entry, track_id=track.track_id, metadata=known or None)


# Knowing what another import has already enrolled, however the archive was packed or named.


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


class OvertakenError(LeaseLostError):
    """The import must read its archive again, as after an erasure that it had not seen."""


class RivalError(LeaseLostError):
    """Another import has meanwhile enrolled some of the batch."""


def run_import(attempt: Attempt) -> None:
    models = ModelServer(attempt.context)
    while True:
        with suppress(OvertakenError):
            _import(attempt, models, crops_to_read(attempt))
            return


def _import(attempt: Attempt, models: ModelServer, archive: Archive) -> None:
    report = Report()
    with attempt.db.read() as session:
        job = session.get_one(Job, attempt.job.id)
        request, progress = IMPORT.request_of(job), ENROL.output_of(job)
        request_id = session.scalar(select(KeyedRequest.id).filter_by(job_id=attempt.job.id))
    progress.enrolled = archive.upload.enrolled  # an erasure may have taken some of them out

    def record(session: Session, reached: Enrolling) -> None:
        # In the batch's own transaction, so that a later attempt enrols nothing twice.
        ENROL.record(attempt.fence(session), reached)
        if erased_people(session, archive.erased.owner_id, attempt.job.number) != archive.erased:
            raise OvertakenError
        session.get_one(Upload, archive.upload.id).enrolled = reached.enrolled

    def enrol_batch(entries: Sequence[Entry], sizes: Sequence[int], before: Enrolling) -> Enrolling:
        """Enrol those that no other import has. `sizes` are the images that each stands for."""
        digests = [digests_of(job, entry) for entry in entries]
        with attempt.db.read() as session:
            known = from_other_imports(session, job, digests)
        new = [place for place, own in enumerate(digests) if own not in known]
        known_images = {one.image_digest for one in known}

        def completed(count: int) -> Enrolling:
            return before.model_copy(update={"completed_items": before.completed_items + count})

        if repeats := {own: entry for own, entry in zip(digests, entries, strict=True) if own in known}:
            before = completed(
                complete_items(
                    models, request.gallery, repeats, lambda session, count: record(session, completed(count))
                )
            )
        reached = Enrolling(
            completed_items=before.completed_items,
            enrolled=before.enrolled + sum(sizes),
            repeated=before.repeated + sum(sizes) - sum(sizes[place] for place in new),
            repeated_items=before.repeated_items + len(entries) - len(new),
            relabelled_items=before.relabelled_items
            + sum(digests[place].image_digest in known_images for place in new),
        )

        def on_insert(session: Session, item_ids: list[int]) -> None:
            record(session, reached)
            if from_other_imports(session, job, digests) - known:
                raise RivalError
            keep_digests(session, job, item_ids, [digests[place] for place in new])

        if new:
            enrol(
                models, request.gallery, [entries[place] for place in new], on_insert, request_id=request_id
            )
        else:
            with attempt.write() as (session, _):
                record(session, reached)
        return reached

    with open_archive(attempt.store, archive.key) as files:
        listing = archive.crops(files)
        whole_tracks = archive.has_whole_tracks(listing)
        rows = _usable_rows(attempt, archive, files, listing, report)
        for batch in _batches(by_item(rows[progress.enrolled :], whole_tracks)):
            attempt.progress(SCREENING_SHARE + (1 - SCREENING_SHARE) * progress.enrolled / len(rows))
            entries = [as_entry(own, files, listing, whole_tracks) for own in batch]
            while True:  # each rival's batch leaves less of this one to enrol
                with suppress(RivalError):
                    progress = enrol_batch(entries, [*map(len, batch)], progress)
                    break
    with attempt.finish() as (session, stage):
        progress.enrolled = len(rows)
        record(session, progress)
        result = _result(progress, report)
        result.items = max(0, len(by_item(rows, whole_tracks)) - progress.repeated_items)
        IMPORT.conclude(stage.job, result)
        purge_import(session, session.get_one(Upload, archive.upload.id))


def _usable_rows(
    attempt: Attempt, archive: Archive, files: Files, listing: Listing, report: Report
) -> list[Row]:
    with attempt.db.read() as session:
        findings = findings_of(session, archive.upload, files)
    of_videos = findings or Listing("video")
    if not listing.rows and archive.erased.erasure_ids and not (of_videos.warnings or of_videos.rejected):
        return []  # everyone in it has been erased
    report.warnings += of_videos.warnings
    try:
        if findings and not listing.rows:
            raise DataError(NO_CROPS)
        rows = screen(files, listing, report, lambda share: attempt.progress(SCREENING_SHARE * share))
    except DataError:  # its message points to the report
        report.rejected[:0] = of_videos.rejected
        with attempt.write() as (_, stage):
            IMPORT.conclude(stage.job, _result(ENROL.output_of(stage.job), report))
        raise
    report.rejected[:0] = of_videos.rejected
    report.warnings += check_ids(rows)
    return rows


def _batches(items: Sequence[list[Row]]) -> Iterator[list[list[Row]]]:
    batch, images = [], 0
    for place, rows in enumerate(items, 1):
        batch.append(rows)
        images += min(len(rows), TRACK_IMAGES)
        if images >= BATCH or place == len(items):
            yield batch
            batch, images = [], 0


def _result(progress: Enrolling, report: Report) -> ImportResult:
    warnings = [*report.warnings]
    if progress.repeated:
        warnings.append(
            f"Another import has already enrolled {progress.repeated:,} of these images with the same "
            "labels, so they were left out. Metadata that their items already have is not replaced. "
            "To correct it, import into a new gallery, or erase the items and import again."
        )
    if progress.completed_items:
        warnings.append(
            f"{progress.completed_items:,} known items got the crops or metadata that they lacked."
        )
    if progress.relabelled_items:
        warnings.append(
            f"The gallery now holds {progress.relabelled_items:,} of these items twice: another import "
            "enrolled the same images with other labels or tracks. Erase the items that were read wrongly."
        )
    return ImportResult(
        enrolled=max(0, progress.enrolled - progress.repeated),  # an erasure may have taken repeated ones
        repeated=progress.repeated,
        rejected=report.rejected,
        warnings=warnings,
        tracks=report.tracks,
        examples=report.examples,
        recordings=report.recordings,
    )
