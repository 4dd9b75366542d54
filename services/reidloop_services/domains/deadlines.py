"""When a site's evaluation set is deleted. The gate then estimates what the site loses."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, exists, func, select
from sqlalchemy.orm import Session, selectinload

from reidloop_engine.audit.report import COPY_SSIM
from reidloop_services.context import Context
from reidloop_services.db.base import now
from reidloop_services.domains.evaluation_sets import discard_evaluation_set
from reidloop_services.domains.service import find_domain
from reidloop_services.domains.tables import Domain, EvaluationSet, Memory, Upload
from reidloop_services.jobs.tables import ACTIVE, Job, Stage
from reidloop_services.settings import Settings

HELD_OUT_DAYS = 90  # for photographs that ingest took from the footage, which nobody chose to keep
READING_STAGES = ("evaluate", "score")


def deadline_of(found: EvaluationSet, settings: Settings) -> datetime | None:
    """Counted from its upload's arrival. It never ends before the upload, which has the same photographs."""
    site, upload = found.domain, found.upload
    own = site.evaluation_retention_days if site.has_chosen_retention else found.default_retention_days
    limits = [own, settings.evaluation_retention_days]
    limits += [] if found.keep and settings.keep_photographs else [0]
    if (days := min((one for one in limits if one is not None), default=None)) is None:
        return None
    return max(upload.created_at + timedelta(days=days), upload.purged_at or upload.retained_until)


def kept_sets(session: Session, *conditions: ColumnElement[bool]) -> Sequence[EvaluationSet]:
    """With all that `deadline_of` reads."""
    kept = select(EvaluationSet).where(EvaluationSet.key.is_not(None), *conditions)
    uploads = selectinload(EvaluationSet.domain).selectinload(Domain.uploads)
    return session.scalars(kept.options(uploads)).all()


def chosen_retentions(session: Session) -> dict[str, float | None]:
    """The days that each site has chosen, by its id. None is for a deadline that was removed."""
    sites = session.scalars(select(Domain))
    return {site.id: site.evaluation_retention_days for site in sites if site.has_chosen_retention}


def choose_retentions(session: Session, by_id: Mapping[str, float | None]) -> None:
    for site in session.scalars(select(Domain)):
        if site.id in by_id:
            site.choose_retention(by_id[site.id])


def set_deadline(context: Context, name: str, days: float | None) -> None:
    """Change the site's deadline, or remove it with None. A set that is past the new one goes now."""
    with context.db.write() as session:
        find_domain(session, name).choose_retention(days)
    expire_evaluation_sets(context)


def expire_evaluation_sets(context: Context) -> None:
    with context.db.read() as session:
        if not _overdue(session, context.settings):
            return
    with context.db.write() as session:
        for found in _overdue(session, context.settings):
            discard_evaluation_set(session, found)
            found.expired_at = now()


def sites_that_may_hold_copies(session: Session) -> list[str]:
    """In a memory that was made with no ceiling, or a loose one. No deadline deletes a memory."""
    is_loose = func.coalesce(Memory.audit["ceiling"].as_float(), 1) > COPY_SSIM
    return sorted(set(session.scalars(select(Domain.name).join(Memory).where(is_loose))))


def _overdue(session: Session, settings: Settings) -> list[EvaluationSet]:
    """One waits for its site's own update, which is judged on it, and for a stage that may be reading it."""
    of_its_site = Upload.domain_id == EvaluationSet.domain_id
    is_updated = exists().where(of_its_site, Job.on_upload(Upload.id), Job.state.in_(ACTIVE))
    is_read = exists().where(Stage.name.in_(READING_STAGES), Stage.state == "running")
    idle = kept_sets(session, ~is_updated, ~is_read)
    return [one for one in idle if (deadline := deadline_of(one, settings)) and deadline <= now()]
