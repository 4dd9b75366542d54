"""Taking erased people out of retained archives.

The erase stage does it, and so do ingest and import before they read, so that none waits for another.
A rewritten archive replaces only the one that it was made from; the loser of a race looks again.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import ColumnElement, exists, select
from sqlalchemy.orm import Session

from reidloop_engine.data.layouts import ids_in_path, list_gallery_images, list_images
from reidloop_engine.data.listing import Listing, is_image
from reidloop_engine.data.report import Report
from reidloop_engine.data.screening import screen
from reidloop_engine.data.sources import Files, open_source
from reidloop_engine.errors import DataError
from reidloop_services.db.base import new_id
from reidloop_services.domains.tables import Upload
from reidloop_services.galleries.idempotency import forget_bodies
from reidloop_services.galleries.tables import KeyedRequest
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Artifact, Job
from reidloop_services.privacy.ledger import Erased, credit, erased_people
from reidloop_services.privacy.repacking import repack
from reidloop_services.privacy.trash import discard
from reidloop_services.storage import keys
from reidloop_services.storage.store import MissingObjectError


@dataclass(frozen=True)
class Archive:
    key: str
    folder: str
    erased: Erased
    listing: Callable[[Files], Listing]
    enrolled: int = 0  # how many of its usable images an import is past


@dataclass(frozen=True)
class Rewritten:
    key: str
    removed: Counter[int]  # images, by erasure
    enrolled: int


def strip_upload(attempt: Attempt, upload_id: str) -> None:
    """Raises DataError if the archive cannot be read."""

    def find(session: Session) -> Archive | None:
        upload = session.get(Upload, upload_id)
        if upload is None or upload.archive_key is None:
            return None
        folder, erased = keys.upload(upload.domain_id, upload.id), erased_people(session, upload.domain_id)
        return Archive(
            upload.archive_key, folder, erased, partial(_list_upload, layout=_layout(session, upload))
        )

    def adopt(session: Session, rewritten: Rewritten) -> None:
        upload = session.get_one(Upload, upload_id)
        upload.archive_key = rewritten.key
        upload.erased_images += rewritten.removed.total()

    _strip(attempt, find, adopt)


def strip_import(attempt: Attempt, job_id: str) -> Archive | None:
    """The archive as it is now, if there is one. An erasure binds only imports that came before it."""

    def find(session: Session) -> Archive | None:
        job, artifact = session.get_one(Job, job_id), session.get(Artifact, (job_id, "archive"))
        if artifact is None or job.gallery_id is None:
            return None
        erased = erased_people(session, job.gallery_id, job.number)
        enrolled = job.stage("import").details.get("enrolled", 0)
        return Archive(artifact.key, keys.imports(job.gallery_id), erased, list_gallery_images, enrolled)

    def adopt(session: Session, rewritten: Rewritten) -> None:
        session.get_one(Artifact, (job_id, "archive")).key = rewritten.key
        session.get_one(Job, job_id).stage("import").details = {"enrolled": rewritten.enrolled}
        forget_bodies(session, KeyedRequest.job_id == job_id)

    return _strip(attempt, find, adopt)


def came_before(job: Job) -> ColumnElement[bool]:
    """Of an upload. Job numbers follow the order of commits, which hosts' clocks need not."""
    return exists().where(Job.upload_id == Upload.id, Job.number < job.number)


def retained_imports(session: Session, gallery_id: str) -> Sequence[Job]:
    return session.scalars(select(Job).join(Artifact).where(Job.gallery_id == gallery_id)).all()


def _layout(session: Session, upload: Upload) -> str | None:
    """The latest choice that has not proved wrong."""
    if upload.erased_images:
        return "manifest"
    own = select(Job).where(Job.upload_id == upload.id, Job.kind == "update").order_by(Job.number)
    jobs = session.scalars(own).all()
    latest = ([job for job in jobs if job.stage("ingest").state != "failed"] or jobs)[-1]
    return latest.request["layout"] or None


def _list_upload(files: Files, layout: str | None) -> Listing:
    """A wrong choice of layout must neither hide a person nor cost a sound archive."""
    with suppress(DataError):
        if (listing := list_images(files, layout)).rows:
            return listing
    return list_images(files)


def _strip(
    attempt: Attempt, find: Callable[[Session], Archive | None], adopt: Callable[[Session, Rewritten], None]
) -> Archive | None:
    missing = None
    while True:
        with attempt.db.read() as session:
            archive = find(session)
        if archive is None or not archive.erased.erasure_ids:
            return archive
        try:
            rewritten = _rewrite(attempt, archive)
        except MissingObjectError:
            if archive.key == missing:
                raise
            missing = archive.key
            continue
        if rewritten is None:
            return archive
        with attempt.write() as (session, _):
            current = find(session)
            if current and current.key == archive.key:
                adopt(session, rewritten)
                credit(session, "upload_images", rewritten.removed)
                discard(session, archive.key)
                if current.erased == archive.erased:
                    return find(session)
            else:
                discard(session, rewritten.key)


def _rewrite(attempt: Attempt, archive: Archive) -> Rewritten | None:
    """None if it holds no erased person."""
    erasure_of = archive.erased.erasure_of
    with attempt.store.open(archive.key) as source, open_source(source) as files:
        listing = archive.listing(files)
        unlisted = set(filter(is_image, files)) - {row.path for row in listing.rows}
        named = [row.person_id for row in listing.rows] + [
            one for path in unlisted for one in ids_in_path(path)
        ]
        removed = Counter(filter(None, map(erasure_of, named)))
        if not removed:
            return None
        enrolled = (
            screen(files, listing, Report(), lambda _: None)[: archive.enrolled] if archive.enrolled else []
        )
        key = attempt.key(archive.folder, f"{new_id()}/archive")
        with tempfile.TemporaryFile() as target:
            kept = (row for row in listing.rows if not erasure_of(row.person_id))
            repack(files, kept, target, listing.captured_at)
            attempt.store.put(key, target)
    return Rewritten(key, removed, sum(not erasure_of(row.person_id) for row in enrolled))
