"""Scoring a version: what it is asked, what it gives, and its stages, one for each site."""

from pydantic import BaseModel
from sqlalchemy.orm import Session

from reidloop_services.domains.tables import EvaluationSet
from reidloop_services.jobs.kinds import JobKind, Step
from reidloop_services.jobs.tables import Job
from reidloop_services.models.service import find_version


class ScoringRequest(BaseModel):
    version: int


class ScoringResult(BaseModel):
    model_version: int
    scored: list[str]  # sites


class OneSite(BaseModel):
    """It names no set, since an erasure or new footage may replace that before the stage runs."""

    site: str
    domain_id: str

    @classmethod
    def of(cls, found: EvaluationSet) -> "OneSite":
        return cls(site=found.domain.name, domain_id=found.domain_id)


SCORE = Step("score", "gpu", "reidloop_services.scoring.stage:run_score", OneSite, on_demand=True)
SCORING = JobKind(
    "evaluation",
    ScoringRequest,
    ScoringResult,
    (SCORE,),
    before_retry="reidloop_services.scoring.job:prepare_retry",
)


def prepare_retry(session: Session, job: Job) -> None:
    find_version(session, SCORING.request_of(job).version).require_weights()
