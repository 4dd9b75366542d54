"""Removing erased people from an upload's archive, by packing it again.

The erase stage does it, and so do ingest and import before they read, so that none waits for another. A new
archive replaces only the one that it was made from, and the loser of a race looks again.
"""

import posixpath
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import IO, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.data.archives import Files
from reidloop_engine.data.checks import screen
from reidloop_engine.data.images import MAX_BYTES
from reidloop_engine.data.layouts import ids_in_path
from reidloop_engine.data.listing import Report, Row, is_image
from reidloop_engine.data.manifest import write_manifest
from reidloop_engine.errors import DataError
from reidloop_engine.video.cutting import MANIFEST
from reidloop_services.core.db.base import new_id
from reidloop_services.core.disk_space import require_room
from reidloop_services.core.objects import discard
from reidloop_services.core.storage.store import MissingObjectError
from reidloop_services.erased.people import credit, track_name
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt, LeaseLostError
from reidloop_services.jobs.idempotency import KeyedRequest, forget_bodies
from reidloop_services.jobs.tables import ACTIVE, Job
from reidloop_services.sites.tables import Upload
from reidloop_services.uploads.archives import (
    Archive,
    archive_of,
    came_before,
    open_archive,
    retained_uploads,
)
from reidloop_services.uploads.cut import join_crops
from reidloop_services.uploads.unpack import discard_erased_videos, own_archive, take_videos_out

UNREADABLE = (
    "The archive cannot be read, so an erasure had to delete it whole. "
    "See what `reidloop check` says of it, and upload it again."
)


def crops_to_read(attempt: Attempt) -> Archive:
    """Gives ingest or import one archive, with the crops of every video and of no erased person."""
    join_crops(attempt, own_archive(attempt).upload)
    if (archive := _strip(attempt, str(attempt.job.upload_id), attempt.job)) is None:
        raise LeaseLostError  # whatever deletes an upload stops its job
    return archive


def strip_uploads(
    attempt: Attempt, owner_id: str, erasure_id: int, purge: Callable[[Session, Upload], None]
) -> None:
    """Does the erase stage's part. An archive that cannot be read is purged whole."""
    with attempt.db.read() as session:
        uploads = retained_uploads(session, owner_id, came_before(attempt.job.number))
    for upload in uploads:
        try:
            _strip(attempt, upload.id)
            is_readable = True
        except DataError:
            is_readable = False
        with attempt.write() as (session, _):
            discard_erased_videos(session, upload)
            if not is_readable and (unreadable := session.get(Upload, upload.id)):
                for job in session.scalars(
                    select(Job).where(Job.on_upload(upload.id), Job.state.in_(ACTIVE))
                ).all():
                    scheduler.fail(job.current_stage, "upload_purged", UNREADABLE)
                credit(session, "unreadable_archives", {erasure_id: 1})
                _spend_idempotency_key(session, unreadable)
                purge(session, unreadable)


class Rewritten(NamedTuple):
    key: str
    layout: str  # of the archive that it was made from
    removed: Counter[int]  # images, by erasure
    enrolled: int  # how many of its images the import is past


def _strip(attempt: Attempt, upload_id: str, job: Job | None = None) -> Archive | None:
    """Gives the archive as it then is, or None if it has been purged."""
    missing = None
    while True:
        with attempt.db.read() as session:
            archive = archive_of(session, upload_id, job)
        if archive is None or not archive.erased.erasure_ids:
            return archive
        try:
            with open_archive(attempt.store, archive.key) as files:
                if job is None and _took_videos_out(attempt, archive, files):
                    continue
                if (rewritten := _rewrite(attempt, archive, files)) is None:
                    return archive
        except MissingObjectError:
            if archive.key == missing:
                raise
            missing = archive.key
            continue
        with attempt.write() as (session, _):
            current = archive_of(session, upload_id, job)
            if current and current.key == archive.key:
                _adopt(session, current, rewritten)
                if current.erased == archive.erased:
                    return archive_of(session, upload_id, job)
            else:
                discard(session, rewritten.key)


def _took_videos_out(attempt: Attempt, archive: Archive, files: Files) -> bool:
    """The erase stage may come before the unpack stage, and an archive is packed again with crops alone."""
    footage = None
    with suppress(DataError):  # the layout may be wrong
        footage = archive.footage(files)
    if footage:
        take_videos_out(attempt, archive, files, footage)
    return footage is not None


def _adopt(session: Session, archive: Archive, rewritten: Rewritten) -> None:
    upload = archive.upload
    discard(session, archive.key)
    upload.archive_key, upload.sent_layout = rewritten.key, upload.sent_layout or rewritten.layout
    upload.erased_images += rewritten.removed.total()
    upload.enrolled = rewritten.enrolled
    credit(session, "upload_images", rewritten.removed)
    _spend_idempotency_key(session, upload)


def _spend_idempotency_key(session: Session, upload: Upload) -> None:
    """A replay of an import would enrol the erased again. A site keeps them out by itself."""
    if upload.gallery_id:
        forget_bodies(session, KeyedRequest.job_id.in_(select(Job.id).where(Job.upload_id == upload.id)))


def _rewrite(attempt: Attempt, archive: Archive, files: Files) -> Rewritten | None:
    """None if the archive holds no erased person."""
    upload, listing = archive.upload, archive.crops(files)

    def erasure_of(row: Row) -> int | None:
        return archive.erased.erasure_of(row.person_id, track_name(upload.id, row.track))

    unlisted = set(filter(is_image, files)) - {row.path for row in listing.rows}
    named = [*listing.rows, *(Row(path, one) for path in unlisted for one in ids_in_path(path))]
    removed = Counter(filter(None, map(erasure_of, named)))
    if not removed:
        return None
    enrolled = screen(files, listing, Report(), lambda _: None)[: upload.enrolled] if upload.enrolled else []
    key = attempt.key(upload.folder, f"{new_id()}/archive")
    kept = [row for row in listing.rows if not erasure_of(row)]
    size = sum(files[row.path].size for row in kept)
    require_room(tempfile.gettempdir(), size)
    with tempfile.TemporaryFile() as target:
        repack(files, kept, target, listing.captured_at)
        if not attempt.settings.s3_endpoint:
            require_room(attempt.settings.home, size)
        attempt.store.put(key, target)
    return Rewritten(key, listing.layout, removed, sum(not erasure_of(row) for row in enrolled))


def repack(files: Files, rows: Iterable[Row], target: IO[bytes], captured_at: Mapping[str, datetime]) -> None:
    """Writes a zip of these rows' images in order, with a manifest: fewer folders might read otherwise.

    Files that the layout passed over are left out, since nothing says whom they show.
    """
    written, kept = set(), []
    with zipfile.ZipFile(target, "w") as archive:
        for row in rows:
            if posixpath.basename(row.path).lower() == MANIFEST:
                continue
            if row.path not in written:
                try:
                    archive.writestr(row.path, files[row.path].read(MAX_BYTES))
                except DataError:  # ingest would reject it
                    continue
                written.add(row.path)
            kept.append(row)
        archive.writestr(MANIFEST, write_manifest(kept, captured_at))
    target.seek(0)
