"""A promotion by hand, which is also how a rollback is done."""

from pydantic import BaseModel
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.domains.tables import Upload
from reidloop_services.galleries.switching import Switching
from reidloop_services.jobs.kinds import JobKind, Step
from reidloop_services.jobs.scheduling import dispatch
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import Job
from reidloop_services.models.service import find_version
from reidloop_services.updates.companions import borrow, borrowed_by, require_idle_uploads
from reidloop_services.updates.job import PURGE


class PromotionRequest(BaseModel):
    version: int


class PromotionResult(BaseModel):
    model_version: int
    promoted: bool


SWITCH = Step(
    "publish", "control", "reidloop_services.updates.publishing:run_promotion", Switching, lane="promotion"
)
PROMOTION = JobKind(
    "promotion",
    PromotionRequest,
    PromotionResult,
    (SWITCH, PURGE),
    before_retry="reidloop_services.updates.promotion:prepare_retry",
)


def promote(context: Context, number: int) -> JobView:
    """The gate is not asked."""
    with context.db.write() as session:
        find_version(session, number).require_weights()
        made_by = session.get_one(Job, find_version(session, number).job_id)
        upload = session.get(Upload, made_by.upload_id) if made_by.upload_id else None
        retained = upload.id if upload and not upload.purged_at else None
        borrowed = borrowed_by(session, made_by)
        require_idle_uploads(session, retained, borrowed)
        promotion = PROMOTION.create(session, PromotionRequest(version=number), upload_id=retained)
        borrow(session, promotion, borrowed)
        job = JobView.of(promotion)
    dispatch(context)
    return job


def prepare_retry(session: Session, job: Job) -> None:
    require_idle_uploads(session, job.upload_id, borrowed_by(session, job))
    if not PROMOTION.only_deletion_is_left(job):
        find_version(session, PROMOTION.request_of(job).version).require_weights()
