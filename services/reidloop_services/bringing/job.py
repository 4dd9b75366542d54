"""Bringing a model: what it is asked, what it gives, and its stages."""

from typing import Literal

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.recipes.schema import Recipe
from reidloop_services.errors import ConflictError
from reidloop_services.jobs.kinds import JobKind, NoOutput, Step
from reidloop_services.jobs.tables import Artifact, Job

ModelFormat = Literal["safetensors", "torchreid", "fast-reid"]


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
    "reidloop_services.bringing.reading:run_read",
    Read,
    reads=("file",),
    writes=("weights",),
    preloaded=False,
)
SCORE = Step("score", "gpu", "reidloop_services.bringing.scoring:run_score", NoOutput, reads=("weights",))
BRINGING = JobKind(
    "model_import",
    BringRequest,
    BringResult,
    (READ, SCORE),
    before_retry="reidloop_services.bringing.job:prepare_retry",
    lost_upload="Backups leave out a model that is not yet a version. Bring it again.",
)


def prepare_retry(session: Session, job: Job) -> None:
    if session.scalars(select(Artifact).where(Artifact.job_id == job.id)).first() is None:
        raise ConflictError("upload_purged", "The model's file has been deleted. Bring it again.")
