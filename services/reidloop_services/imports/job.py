"""The import job: what it is asked, what it gives, its stages, and how it is accepted."""

from collections.abc import Iterator

from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from reidloop_engine.data.listing import Example, RecordingExample, Rejected
from reidloop_services.core.context import Context
from reidloop_services.core.errors import ConflictError, NotFoundError
from reidloop_services.galleries.service import find_gallery, version_for
from reidloop_services.galleries.tables import Gallery
from reidloop_services.jobs.idempotency import Submission, gallery_key
from reidloop_services.jobs.kinds import JobKind, NoOutput, Step
from reidloop_services.jobs.scheduler import dispatch
from reidloop_services.jobs.service import JobView
from reidloop_services.jobs.tables import Job
from reidloop_services.sites.schemas import Reading
from reidloop_services.uploads.archives import stored_upload
from reidloop_services.uploads.cut import CUT
from reidloop_services.uploads.transfers import body_or_transfer, finish_transfer, require_archive


class ImportOptions(Reading):
    whole_tracks: bool | None = Field(
        None,
        description="An item for each track, or else for each image. By default true, but for a manifest",
    )


class NewImport(ImportOptions):
    transfer: str | None = Field(None, description="A whole transfer's id, in place of a body")


class ImportRequest(ImportOptions):
    gallery: str


class ImportResult(BaseModel):
    enrolled: int  # images
    rejected: list[Rejected]
    warnings: list[str]
    tracks: int = 0
    items: int | None = None  # that those images made
    examples: list[Example] = []
    recordings: list[RecordingExample] = []
    repeated: int = 0  # images that were left out, since another import had enrolled them


class Enrolling(BaseModel):
    enrolled: int = 0  # how many of the archive's usable images it is past
    repeated: int = 0  # of those, how many it left out
    repeated_items: int = 0  # that they would have made
    completed_items: int = 0  # of those, the ones that got crops or metadata which they lacked
    relabelled_items: int = 0  # that it enrolled, though another import had their image under other labels


UNPACK = Step("unpack", "cpu", "reidloop_services.uploads.unpack:unpack", NoOutput)
ENROL = Step("import", "cpu", "reidloop_services.imports.stage:run_import", Enrolling, preloaded=False)
PURGE = Step("purge", "control", "reidloop_services.jobs.attempt:run_deletion", NoOutput, only_deletes=True)
IMPORT = JobKind(
    "import",
    ImportRequest,
    ImportResult,
    (UNPACK, CUT, ENROL, PURGE),
    before_retry="reidloop_services.imports.job:prepare_retry",
    lost_upload="Backups leave out the archives of imports. Import again what it had not yet enrolled.",
)


def prepare_retry(session: Session, job: Job) -> None:
    if job.upload_id is None and not IMPORT.only_deletion_is_left(job):
        raise ConflictError("upload_purged", "The import's archive has been deleted. Upload it again.")


def start_import(
    context: Context,
    name: str,
    body: Iterator[bytes],
    idempotency_key: str | None = None,
    transfer: str | None = None,
    reading: ImportOptions | None = None,
) -> JobView:
    reading = reading or ImportOptions.model_validate({})
    reading.require_sense(gallery=True)
    options = reading.model_dump(exclude_defaults=True, exclude={"transfer"})
    with context.db.read() as session:
        gallery = find_gallery(session, name)
        version_for(session, gallery)
    # A transfer's parts are gone once it is imported, so its id stands for them.
    submission = Submission(
        gallery_key(name, idempotency_key), body, preamble=f"archive{transfer or ''}", options=options
    )

    def start() -> JobView:
        archive = require_archive(context, body_or_transfer(context, submission.body, transfer, gallery=name))
        with stored_upload(context, archive, gallery_id=gallery.id) as (session, upload):
            if session.get(Gallery, gallery.id) is None:
                raise NotFoundError(
                    "gallery_not_found", f"The gallery {name!r} was deleted during the upload."
                )
            submission.require_first(session)
            finish_transfer(session, transfer)
            session.add(upload)
            session.flush()
            request = ImportRequest(gallery=name, **options)
            job = IMPORT.create(session, request, gallery_id=gallery.id, upload_id=upload.id)
            submission.record(session, gallery_id=gallery.id, job_id=job.id)
            return JobView.of(job)

    job = submission.once(context, start)
    dispatch(context)
    return job
