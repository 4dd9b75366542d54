"""The job that makes a version of a model that was trained elsewhere."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.recipes.schema import Recipe
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import new_id, now
from reidloop_services.core.errors import ConflictError, InvalidError, TooLargeError
from reidloop_services.core.objects import stored
from reidloop_services.core.personal_data import Held, Kind, PersonalData
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage import keys
from reidloop_services.core.storage.store import open_chunks
from reidloop_services.jobs.attempt import discard_artifacts
from reidloop_services.jobs.kinds import JobKind, NoOutput, Step
from reidloop_services.jobs.scheduler import dispatch
from reidloop_services.jobs.service import JobView
from reidloop_services.jobs.tables import ACTIVE, Artifact, Job

ModelFormat = Literal["safetensors", "torchreid", "fast-reid"]

LARGEST_BYTES = 2**30  # a worker holds the whole file

FILES = Kind(
    "brought_models",
    "Models from elsewhere that are not yet versions. A checkpoint may have a classifier row for each person",
    "The model becomes a version, it is refused, or its deadline passes",
)


class BringRequest(BaseModel):
    format: ModelFormat


class BringResult(BaseModel):
    model_version: int
    promoted: bool
    lacks: list[str]


class Read(BaseModel):
    recipe: Recipe | None = None  # for the updates that go on from it


READ = Step(
    "read",
    "cpu",
    "reidloop_services.updates.stages.model_import:run_read",
    Read,
    reads=("file",),
    writes=("weights",),
    preloaded=False,
)
SCORE = Step(
    "score", "gpu", "reidloop_services.updates.stages.model_import:run_score", NoOutput, reads=("weights",)
)
BRINGING = JobKind(
    "model_import",
    BringRequest,
    BringResult,
    (READ, SCORE),
    before_retry="reidloop_services.updates.model_import:prepare_retry",
    lost_upload="Backups leave out a model that is not yet a version. Bring it again.",
)


def prepare_retry(session: Session, job: Job) -> None:
    if session.scalars(select(Artifact).where(Artifact.job_id == job.id)).first() is None:
        raise ConflictError("upload_purged", "The model's file has been deleted. Bring it again.")


def bring_model(context: Context, format: ModelFormat, body: Iterator[bytes]) -> JobView:
    if (file := open_chunks(_bounded(body), context.settings.max_upload_bytes)) is None:
        raise InvalidError("model_missing", "Send the model's file as the body.")
    key = f"{keys.MODELS}brought-{new_id()}"
    with stored(context, key, file) as session:
        job = BRINGING.create(session, BringRequest(format=format))
        session.add(Artifact(job_id=job.id, name="file", stage=READ.name, key=key))
        view = JobView.of(job)
    dispatch(context)
    return view


def _bounded(body: Iterator[bytes]) -> Iterator[bytes]:
    size = 0
    for chunk in body:
        if (size := size + len(chunk)) > LARGEST_BYTES:
            raise TooLargeError(
                "upload_too_large", f"A model's file may have {LARGEST_BYTES:,} bytes at most."
            )
        yield chunk


def expire_files(context: Context) -> None:
    oldest = now() - timedelta(days=context.settings.upload_retention_days)
    due = select(Job.id).where(BRINGING.jobs, Job.state.not_in(ACTIVE), Job.created_at < oldest)
    with context.db.write() as session:
        discard_artifacts(session, Artifact.job_id.in_(due))


class BroughtModels(PersonalData):
    kinds = (FILES,)
    expiries = (expire_files,)

    def held(self, session: Session, settings: Settings) -> Iterator[Held]:
        files = select(Artifact.key, Job.created_at).join(Job).where(BRINGING.jobs)
        for key, sent_at in session.execute(files).all():
            yield Held(FILES, key=key, deadline=sent_at + timedelta(days=settings.upload_retention_days))
