"""Enrolling an archive in bulk."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.data.layouts import list_gallery_images
from reidloop_engine.data.report import Report
from reidloop_engine.data.screening import screen
from reidloop_engine.data.sources import open_source
from reidloop_services.context import Context
from reidloop_services.db.base import new_id
from reidloop_services.domains.uploads import require_archive
from reidloop_services.galleries.enrolment import Entry, enrol
from reidloop_services.galleries.idempotency import earlier_request, record_request, require_same_body
from reidloop_services.galleries.service import find_gallery, version_for
from reidloop_services.galleries.tables import KeyedRequest
from reidloop_services.jobs.artifacts import discard_artifacts
from reidloop_services.jobs.attempt import Attempt, LeaseLostError
from reidloop_services.jobs.scheduling import Step, create_job, dispatch
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import Artifact, Job
from reidloop_services.models.serving import ModelServer, Photo
from reidloop_services.privacy.archives import Archive, strip_import
from reidloop_services.privacy.ledger import erased_people
from reidloop_services.privacy.trash import discard
from reidloop_services.storage import keys
from reidloop_services.storage.recording import stored
from reidloop_services.transfers.joining import body_or_transfer, finish_transfer

BATCH = 32
CHUNK_BYTES = 2**20
SCREENING_SHARE = 0.1


def start_import(
    context: Context,
    name: str,
    body: Iterator[bytes],
    idempotency_key: str | None = None,
    transfer: str | None = None,
) -> JobView:
    with context.db.read() as session:
        gallery = find_gallery(session, name)
        version_for(session, gallery)
        earlier = earlier_request(session, gallery, idempotency_key)
    # A transfer's parts are gone once it is imported, so its id stands for them.
    digest = hashlib.sha256(f"archive{transfer or ''}".encode())
    chunks = _passing(body, digest.update) if idempotency_key else body
    if earlier:  # a replay is not stored, since it may show people who have been erased
        if not transfer:
            archive = require_archive(context, chunks)
            while archive.read(CHUNK_BYTES):
                pass
        return _replayed(context, earlier, digest.hexdigest())
    key = f"{keys.imports(gallery.id)}{new_id()}"
    archive = require_archive(context, body_or_transfer(context, chunks, transfer, gallery=name))
    with stored(context, key, archive) as session:
        gallery = find_gallery(session, name)
        if earlier := earlier_request(session, gallery, idempotency_key):
            discard(session, key)
        else:
            finish_transfer(session, transfer)
            steps = [Step("import", "cpu"), Step("purge", "control")]
            job = create_job(session, "import", steps, {"gallery": name}, gallery_id=gallery.id)
            session.add(Artifact(job_id=job.id, name="archive", stage="import", key=key))
            if idempotency_key:
                record_request(session, gallery, idempotency_key, digest.hexdigest()).job_id = job.id
            view = JobView.of(job)
    if earlier:
        return _replayed(context, earlier, digest.hexdigest())
    dispatch(context)
    return view


def _passing(chunks: Iterator[bytes], through: Callable[[bytes], None]) -> Iterator[bytes]:
    for chunk in chunks:
        through(chunk)
        yield chunk


def _replayed(context: Context, earlier: KeyedRequest, body_digest: str) -> JobView:
    require_same_body(earlier, body_digest)
    with context.db.read() as session:
        return JobView.of(session.get_one(Job, earlier.job_id))


class OvertakenError(LeaseLostError):
    """An erasure came after the import had read the list of them."""


def run_import(attempt: Attempt) -> None:
    models = ModelServer(attempt.context)
    while archive := strip_import(attempt, attempt.job.id):
        with suppress(OvertakenError):
            _import(attempt, models, archive)
            return


def _import(attempt: Attempt, models: ModelServer, archive: Archive) -> None:
    report, name = Report(), attempt.job.request["gallery"]
    with attempt.db.read() as session:
        request_id = session.scalar(select(KeyedRequest.id).filter_by(job_id=attempt.job.id))

    def record(session: Session, enrolled: int) -> None:
        # In the batch's own transaction, so that a later attempt enrols nothing twice.
        attempt.fence(session).details = {"enrolled": enrolled}
        if erased_people(session, archive.erased.owner_id, attempt.job.number) != archive.erased:
            raise OvertakenError

    with attempt.store.open(archive.key) as file, open_source(file) as files:
        listing = list_gallery_images(files)
        if listing.rows or not archive.erased.erasure_ids:
            rows = screen(files, listing, report, lambda share: attempt.progress(SCREENING_SHARE * share))
        else:
            rows = []  # everyone in it has been erased
        for start in range(archive.enrolled, len(rows), BATCH):
            attempt.progress(SCREENING_SHARE + (1 - SCREENING_SHARE) * start / len(rows))
            batch = rows[start : start + BATCH]
            entries = [
                Entry(Photo(path, files[path].load()), person_id, camera, listing.captured_at.get(path))
                for path, person_id, camera, _ in batch
            ]
            enrol(models, name, entries, partial(record, enrolled=start + len(batch)), request_id=request_id)
    with attempt.finish() as (session, stage):
        record(session, len(rows))
        rejected = [asdict(entry) for entry in report.rejected]
        stage.job.result = {"enrolled": len(rows), "rejected": rejected, "warnings": report.warnings}
        discard_artifacts(session, Artifact.job_id == attempt.job.id)
