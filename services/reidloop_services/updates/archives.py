"""Taking erased people out of an upload's archive."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TypedDict

from sqlalchemy import ColumnElement, exists, select
from sqlalchemy.orm import Session

from reidloop_engine.data.archives import Files
from reidloop_engine.data.images import MAX_BYTES
from reidloop_engine.data.layouts import list_images
from reidloop_engine.data.listing import Listing
from reidloop_engine.errors import DataError
from reidloop_engine.video.recordings import find_footage
from reidloop_services.context import Context
from reidloop_services.declaration import Picture
from reidloop_services.domains.tables import Domain, Upload
from reidloop_services.erased.archives import Archive, Rewritten, strip
from reidloop_services.erased.people import erased_people, track_name
from reidloop_services.erased.pictures import a_few_of_each
from reidloop_services.footage.splitting import split_footage
from reidloop_services.footage.zips import open_archive
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Job
from reidloop_services.storage import keys
from reidloop_services.storage.store import MissingObjectError
from reidloop_services.updates.job import INGEST, UPDATE, UpdateRequest
from reidloop_services.updates.videos import discard_erased_videos


class HowToRead(TypedDict):
    layout: str | None
    pattern: str | None
    unknown_id: str | None


def strip_upload(attempt: Attempt, upload_id: str) -> None:
    """Raises DataError if the archive cannot be read."""

    def find(session: Session) -> Archive | None:
        upload = session.get(Upload, upload_id)
        if upload is None or upload.archive_key is None:
            return None
        folder, erased = keys.upload(upload.domain_id, upload.id), erased_people(session, upload.domain_id)
        listing = partial(_list_upload, reading=_reading(session, upload))
        return Archive(upload.archive_key, folder, erased, listing, upload_id=upload.id)

    def adopt(session: Session, rewritten: Rewritten) -> None:
        upload = session.get_one(Upload, upload_id)
        upload.archive_key = rewritten.key
        upload.erased_images += rewritten.removed.total()

    _take_videos_out(attempt, upload_id)
    discard_erased_videos(attempt, upload_id)
    strip(attempt, find, adopt)


def pictures_in_upload(context: Context, upload_id: str, unseen: Counter[str]) -> Iterator[Picture]:
    """From the archive: the training images lack some of it, and go with an erasure."""
    with context.db.read() as session:
        upload = session.get(Upload, upload_id)
        if upload is None or upload.archive_key is None:
            return
        reading = _reading(session, upload)
    try:
        with open_archive(context.store, upload.archive_key) as files:
            footage = None
            with suppress(DataError):
                footage = find_footage(files, **reading)
            unseen["uncut_videos"] += len(footage.recordings) if footage else 0
            rows = (footage.listing if footage else _list_upload(files, reading)).rows
            images = (Picture(row.person_id, track_name(upload_id, row.track), row.camera) for row in rows)
            yield from a_few_of_each(images, lambda index: files[rows[index].path].read(MAX_BYTES))
    except (DataError, MissingObjectError):  # or it has just been replaced
        unseen["unread_archives"] += 1


def _take_videos_out(attempt: Attempt, upload_id: str) -> None:
    """Before ingest has done so, since an archive is rewritten with its crops alone."""
    with attempt.db.read() as session:
        upload = session.get(Upload, upload_id)
        if not (upload and upload.archive_key and erased_people(session, upload.domain_id).erasure_ids):
            return
        if upload.footage_layout or (upload.report and not upload.failed_ingest):
            return
        reading = _reading(session, upload)
    # Another stage may have replaced the archive, or the layout may be wrong; `strip` copes with both.
    with suppress(MissingObjectError, DataError), open_archive(attempt.store, upload.archive_key) as files:
        if footage := find_footage(files, **reading):
            split_footage(attempt, upload, files, footage)


def retained_uploads(session: Session, *conditions: ColumnElement[bool]) -> Sequence[Upload]:
    return session.scalars(select(Upload).where(Upload.archive_key.is_not(None), *conditions)).all()


def came_before(job_number: int) -> ColumnElement[bool]:
    """Of an upload. Job numbers follow the order of commits, which hosts' clocks need not."""
    return exists().where(Job.upload_id == Upload.id, Job.number < job_number)


def is_accounted_for(domain: Domain, upload: Upload) -> bool:
    """Whether the site's rows list everyone in its archive."""
    if not upload.report or upload.report["errors"] or upload.report["rejected"]:
        return False
    tested = (one.people for one in domain.evaluation_sets if one.upload_id == upload.id)
    return bool(upload.report["people"] == len(set(upload.train_people).union(*tested)))


def reading_of(upload: Upload, request: UpdateRequest) -> HowToRead:
    """An archive that was rewritten has a manifest, which says all."""
    if upload.erased_images or upload.footage_layout:
        return {"layout": "manifest", "pattern": None, "unknown_id": request.unknown_id}
    return {
        "layout": request.layout or None,
        "pattern": request.pattern or None,
        "unknown_id": request.unknown_id,
    }


def _reading(session: Session, upload: Upload) -> HowToRead:
    """The latest choice that has not proved wrong."""
    own = select(Job).where(Job.upload_id == upload.id, UPDATE.jobs).order_by(Job.number)
    jobs = session.scalars(own).all()
    latest = ([job for job in jobs if job.stage(INGEST.name).state != "failed"] or jobs)[-1]
    return reading_of(upload, UPDATE.request_of(latest))


def _list_upload(files: Files, reading: HowToRead) -> Listing:
    """A wrong choice of layout must neither hide a person nor cost a sound archive."""
    with suppress(DataError):
        if (listing := list_images(files, **reading)).rows:
            return listing
    return list_images(files)
