"""A promotion by hand, which is also how a rollback is done."""

from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from reidloop_services.core.context import Context
from reidloop_services.galleries.versions import Switching, incoming_versions
from reidloop_services.jobs.kinds import JobKind, Step
from reidloop_services.jobs.scheduler import dispatch
from reidloop_services.jobs.service import JobView
from reidloop_services.jobs.tables import ACTIVE, Artifact, Job
from reidloop_services.models.service import find_version, live_version
from reidloop_services.models.tables import Version
from reidloop_services.sites.tables import Domain, EvaluationSet, Link, LinkAnswer, Upload
from reidloop_services.updates.job import PURGE
from reidloop_services.updates.joint import borrow, borrowed_by, require_idle_uploads


class PromotionRequest(BaseModel):
    version: int


class PromotionResult(BaseModel):
    model_version: int
    promoted: bool


class PurgedUpload(BaseModel):
    domain: str
    created_at: datetime
    links: int = Field(description="That were drawn for review")
    link_answers: int
    evaluation_images: int = Field(description="Of an evaluation set that is not kept beyond the upload")


class PromotionPreview(BaseModel):
    model_version: int
    purged_uploads: list[PurgedUpload] = Field(description="What is deleted once the version is live")


SWITCH = Step(
    "publish",
    "control",
    "reidloop_services.updates.stages.publish:run_promotion",
    Switching,
    lane="promotion",
)
PROMOTION = JobKind(
    "promotion",
    PromotionRequest,
    PromotionResult,
    (SWITCH, PURGE),
    before_retry="reidloop_services.updates.promotion:prepare_retry",
)


def preview_promotion(context: Context, number: int) -> PromotionPreview:
    with context.db.read() as session:
        own, borrowed = _uploads_of(session, number)
        retained = select(Upload).where(Upload.id.in_([own, *borrowed]), Upload.purged_at.is_(None))
        uploads = session.scalars(retained.order_by(Upload.created_at)).all()
        return PromotionPreview(
            model_version=number, purged_uploads=[_purged(session, one) for one in uploads]
        )


def promote(context: Context, number: int) -> JobView:
    """The gate is not asked."""
    with context.db.write() as session:
        retained, borrowed = _uploads_of(session, number)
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


def _uploads_of(session: Session, number: int) -> tuple[str | None, Sequence[str]]:
    """The ids of the version's own upload, if that is retained, and of those that were learned with it."""
    version = find_version(session, number)
    version.require_weights()
    made_by = session.get_one(Job, version.job_id)
    upload = session.get(Upload, made_by.upload_id) if made_by.upload_id else None
    return upload.id if upload and not upload.purged_at else None, borrowed_by(session, made_by)


def _purged(session: Session, upload: Upload) -> PurgedUpload:
    links, answers = (
        session.scalars(select(func.count()).where(table.upload_id == upload.id)).one()
        for table in (Link, LinkAnswer)
    )
    unkept = select(EvaluationSet.images).filter_by(upload_id=upload.id, keep=False, is_new_footage=False)
    return PurgedUpload(
        domain=session.get_one(Domain, upload.domain_id).name,
        created_at=upload.created_at,
        links=links,
        link_answers=answers,
        evaluation_images=sum(session.scalars(unkept.where(EvaluationSet.key.is_not(None)))),
    )


# The versions that a serving process should have loaded.


def weights_needed_next(session: Session) -> list[str]:
    """Of the live version, and then of whatever may replace it at a moment's notice.

    That includes a running update's candidate, which becomes a version only as it goes live.
    """
    live, running = live_version(session), Job.state.in_(ACTIVE)
    promotions = session.scalars(select(Job).where(running, PROMOTION.jobs))
    numbers = {*incoming_versions(session), *(PROMOTION.request_of(job).version for job in promotions)}
    newest = select(func.max(Version.version)).scalar_subquery()  # held by the gate, or rolled back
    likely = Version.version.in_(numbers) | Version.version.in_([newest, live and live.parent])
    versions = select(Version.weights_key).where(likely).order_by(Version.version.not_in(numbers))
    candidates = select(Artifact.key).join(Job).where(running, Artifact.name == "weights")
    keys = [live.weights_key if live else None, *session.scalars(versions), *session.scalars(candidates)]
    return [key for key in keys if key]
