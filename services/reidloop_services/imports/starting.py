"""Accepting an import."""

from collections.abc import Iterator

from reidloop_services.context import Context
from reidloop_services.db.base import new_id
from reidloop_services.galleries.service import find_gallery, version_for
from reidloop_services.idempotency.submissions import Submission, gallery_key
from reidloop_services.imports.job import ENROL, IMPORT, ImportOptions, ImportRequest
from reidloop_services.jobs.scheduling import dispatch
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import Artifact
from reidloop_services.objects.recording import stored
from reidloop_services.storage import keys
from reidloop_services.transfers.joining import body_or_transfer, finish_transfer, require_archive


def start_import(
    context: Context,
    name: str,
    body: Iterator[bytes],
    idempotency_key: str | None = None,
    transfer: str | None = None,
    reading: ImportOptions | None = None,
) -> JobView:
    reading = reading or ImportOptions.model_validate({})
    reading.require_sense(reading.layout, gallery=True)
    options = reading.model_dump(exclude_defaults=True)
    with context.db.read() as session:
        gallery = find_gallery(session, name)
        version_for(session, gallery)
    # A transfer's parts are gone once it is imported, so its id stands for them.
    submission = Submission(
        gallery_key(name, idempotency_key), body, preamble=f"archive{transfer or ''}", options=options
    )

    def start() -> JobView:
        key = f"{keys.imports(gallery.id)}{new_id()}"
        archive = require_archive(context, body_or_transfer(context, submission.body, transfer, gallery=name))
        with stored(context, key, archive) as session:
            gallery_id = find_gallery(session, name).id
            submission.require_first(session)
            finish_transfer(session, transfer)
            request = ImportRequest(gallery=name, **reading.model_dump(exclude_none=True))
            request.whole_tracks = reading.whole_tracks
            job = IMPORT.create(session, request, gallery_id=gallery_id)
            session.add(Artifact(job_id=job.id, name="archive", stage=ENROL.name, key=key))
            submission.record(session, gallery_id=gallery_id, job_id=job.id)
            return JobView.of(job)

    job = submission.once(context, start)
    dispatch(context)
    return job
