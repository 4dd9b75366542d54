"""Asking for a version's scores."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.context import Context
from reidloop_services.domains.service import find_domain
from reidloop_services.domains.tables import Domain, EvaluationSet
from reidloop_services.errors import ConflictError
from reidloop_services.jobs.scheduling import dispatch
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import Job
from reidloop_services.models.service import find_version
from reidloop_services.models.tables import Score
from reidloop_services.scoring.job import SCORE, SCORING, OneSite, ScoringRequest
from reidloop_services.scoring.records import IS_KEPT

KEPT_SETS = select(EvaluationSet).join(Domain).where(IS_KEPT).order_by(Domain.number)


def evaluate_version(context: Context, number: int, domains: Sequence[str] | None = None) -> JobView:
    """On the kept evaluation sets of these sites, or of all."""
    if not context.settings.keep_photographs:
        raise ConflictError(
            "no_evaluation_set", "This installation keeps no evaluation sets (REIDLOOP_KEEP_PHOTOGRAPHS)."
        )
    with context.db.write() as session:
        find_version(session, number).require_weights()
        kept = {found.domain.name: found for found in session.scalars(KEPT_SETS)}
        if lacking := [name for name in domains or () if name not in kept]:
            name = find_domain(session, lacking[0]).name
            raise ConflictError(
                "no_evaluation_set",
                f"The site {name!r} keeps no evaluation set. Send it footage with keep_evaluation_set=true.",
            )
        if not kept:
            raise ConflictError("no_evaluation_set", "No site keeps an evaluation set. Upload one first.")
        job = JobView.of(_create(session, number, [kept[name] for name in dict.fromkeys(domains or kept)]))
    dispatch(context)
    return job


def score_where_missing(session: Session, number: int) -> None:
    """For a version that goes live. It is a job of its own, so that no rollback waits for the gpu queue."""
    scored = select(Score.evaluation_set_id).where(Score.version == number)
    if sets := session.scalars(KEPT_SETS.where(EvaluationSet.id.not_in(scored))).all():
        _create(session, number, sets)


def _create(session: Session, number: int, sets: Sequence[EvaluationSet]) -> Job:
    job = SCORING.create(session, ScoringRequest(version=number))
    SCORE.add_parts(job, 0, [*map(OneSite.of, sets)])
    session.flush()
    return job
