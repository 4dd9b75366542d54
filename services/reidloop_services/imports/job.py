"""An import: what it is asked, what it gives, and its stages."""

from pydantic import BaseModel
from sqlalchemy.orm import Session

from reidloop_engine.data.listing import Rejected
from reidloop_engine.data.report import Example
from reidloop_services.errors import ConflictError
from reidloop_services.jobs.kinds import JobKind, NoOutput, Step
from reidloop_services.jobs.tables import Artifact, Job
from reidloop_services.reading import Reading


class ImportRequest(Reading):
    gallery: str
    layout: str | None = None  # only a migration sets it


class ImportResult(BaseModel):
    enrolled: int
    rejected: list[Rejected]
    warnings: list[str]
    tracks: int = 0
    examples: list[Example] = []


class Enrolling(BaseModel):
    enrolled: int = 0  # how many of the archive's usable images it is past


ENROL = Step(
    "import",
    "cpu",
    "reidloop_services.imports.stage:run_import",
    Enrolling,
    reads=("archive",),
    preloaded=False,
)
PURGE = Step("purge", "control", "reidloop_services.jobs.artifacts:run_deletion", NoOutput, only_deletes=True)
IMPORT = JobKind(
    "import",
    ImportRequest,
    ImportResult,
    (ENROL, PURGE),
    before_retry="reidloop_services.imports.job:prepare_retry",
    lost_upload="Backups leave out the archives of imports. Import again what it had not yet enrolled.",
)


def prepare_retry(session: Session, job: Job) -> None:
    archive = session.get(Artifact, (job.id, "archive"))
    if archive is None and not IMPORT.only_deletion_is_left(job):
        raise ConflictError("upload_purged", "The import's archive has been deleted. Upload it again.")
