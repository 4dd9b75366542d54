"""Asking for a version's scores, keeping them, and comparing them with another version's."""

from collections.abc import Sequence
from dataclasses import asdict
from math import prod
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel
from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from reidloop_engine.evaluation.diagnosis import Diagnosis
from reidloop_engine.evaluation.metrics import Interval, Person, Scores, change_interval, shortened
from reidloop_engine.search import Vectors
from reidloop_services.core.context import Context
from reidloop_services.core.errors import ConflictError
from reidloop_services.jobs.kinds import JobKind, Step
from reidloop_services.jobs.scheduler import dispatch
from reidloop_services.jobs.service import JobView
from reidloop_services.jobs.tables import Job
from reidloop_services.models.recipes import REMOVED_FIELDS, recipe_fields
from reidloop_services.models.schemas import (
    Comparison,
    ConfirmedPairs,
    IntervalView,
    Metrics,
    ModelView,
    RecipeDifference,
    SiteComparison,
)
from reidloop_services.models.service import find_version, get_model
from reidloop_services.models.tables import Score, Version
from reidloop_services.sites.service import find_domain
from reidloop_services.sites.tables import Domain, EvaluationSet, StoredDiagnosis

IS_KEPT = EvaluationSet.key.is_not(None) & EvaluationSet.keep  # a site has one such set at most

KEPT_SETS = select(EvaluationSet).join(Domain).where(IS_KEPT).order_by(Domain.number)

KEPT_VECTOR_TYPE = "<f4"

People = dict[str, list[Person]]  # by evaluation set


class Measured(NamedTuple):
    scores: Scores
    interval: Interval
    diagnosis: Diagnosis
    confirmed_pairs: ConfirmedPairs | None
    vectors: Vectors  # of the images on which maps are measured


def score_row(
    version: int, set_id: str, scores: Scores, interval: Interval | None, pairs: ConfirmedPairs | None
) -> Score:
    return Score(
        version=version,
        evaluation_set_id=set_id,
        **asdict(scores),
        map_interval=asdict(interval) if interval else None,
        confirmed_pairs=pairs.model_dump() if pairs else None,
    )


def keep_score(session: Session, version: int, set_id: str, measured: Measured) -> None:
    if session.get(EvaluationSet, set_id):  # its site may have been deleted meanwhile
        session.merge(
            score_row(version, set_id, measured.scores, measured.interval, measured.confirmed_pairs)
        )
        keep_diagnosis(session, session.get_one(Version, version).job_id, set_id, measured)


def keep_diagnosis(session: Session, job_id: str, set_id: str, measured: Measured) -> None:
    """Not of a set that has meanwhile lost someone, or been deleted.

    Only the live version and the latest one to be scored keep their vectors.
    """
    if not session.scalar(select(EvaluationSet.key).filter_by(id=set_id)):
        return
    is_outdated = StoredDiagnosis.job_id.not_in(select(Version.job_id).where(Version.live))
    others = update(StoredDiagnosis).filter_by(evaluation_set_id=set_id).where(is_outdated)
    session.execute(others.where(StoredDiagnosis.vectors.is_not(None)).values(vectors=None))
    found = asdict(measured.diagnosis) | {"vectors": measured.vectors.astype(KEPT_VECTOR_TYPE).tobytes()}
    session.merge(StoredDiagnosis(evaluation_set_id=set_id, job_id=job_id, **found))


def kept_vectors(session: Session, number: int, set_id: str, shape: tuple[int, int]) -> Vectors | None:
    """None where they have gone, or are of another number of images."""
    version = session.get_one(Version, number)
    kept = session.scalar(
        select(StoredDiagnosis.vectors).filter_by(evaluation_set_id=set_id, job_id=version.job_id)
    )
    values = np.frombuffer(kept or b"", KEPT_VECTOR_TYPE).astype(np.float32)
    return values.reshape(shape) if len(values) == prod(shape) else None


def diagnosed_sets(session: Session, version: int | None) -> set[str]:
    """Those on which scoring the version again would add nothing.

    Earlier releases kept scores alone, or did not say what lowered a label-free one.
    """
    scored = select(Score.evaluation_set_id).join(Version).where(Score.version == version)
    diagnosed = select(StoredDiagnosis.evaluation_set_id).where(StoredDiagnosis.job_id == Version.job_id)
    label_free = (
        select(StoredDiagnosis.evaluation_set_id, StoredDiagnosis.worst)
        .join(Version, Version.job_id == StoredDiagnosis.job_id)
        .join(EvaluationSet, EvaluationSet.id == StoredDiagnosis.evaluation_set_id)
        .where(Version.version == version, EvaluationSet.kind == "label-free")
    )
    unexplained = {
        set_id for set_id, worst in session.execute(label_free) if worst and "cause" not in worst[0]
    }
    return set(session.scalars(scored.where(Score.evaluation_set_id.in_(diagnosed)))) - unexplained


def people_by_set(
    session: Session, version: int, *conditions: ColumnElement[bool]
) -> dict[str, list[Person]]:
    own = select(StoredDiagnosis.evaluation_set_id, StoredDiagnosis.people).where(*conditions)
    rows = session.execute(own.where(StoredDiagnosis.job_id == session.get_one(Version, version).job_id))
    return {set_id: [Person(*one) for one in people] for set_id, people in rows}


# Scoring a version: what it is asked, what it gives, and its stages, one for each site.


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


SCORE = Step("score", "gpu", "reidloop_services.models.score_stage:run_score", OneSite, on_demand=True)
SCORING = JobKind(
    "evaluation",
    ScoringRequest,
    ScoringResult,
    (SCORE,),
    before_retry="reidloop_services.models.scores:prepare_retry",
)


def prepare_retry(session: Session, job: Job) -> None:
    find_version(session, SCORING.request_of(job).version).require_weights()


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


# Two versions side by side. Only scores on one evaluation set are ever compared.


def sites_of(*models: ModelView) -> list[str]:
    """Without those that are deleted."""
    return [
        *dict.fromkeys(
            site
            for model in models
            for site in model.metrics
            if model.scores_on(site) or model.has_learned(site)
        )
    ]


def compare_versions(context: Context, first: int, second: int) -> Comparison:
    return compare(context, get_model(context, first), get_model(context, second))


def compare(context: Context, first: ModelView, second: ModelView) -> Comparison:
    left, right = (REMOVED_FIELDS | recipe_fields(model.recipe) for model in (first, second))
    with context.db.read() as session:
        people = people_by_set(session, first.version), people_by_set(session, second.version)
    return Comparison(
        first=first.version,
        second=second.version,
        sites=[_on_site(site, first, second, people) for site in sites_of(first, second)],
        recipe=[
            RecipeDifference(field=name, first=left.get(name), second=right.get(name))
            for name in left | right
            if left.get(name) != right.get(name)
        ],
    )


def _on_site(site: str, first: ModelView, second: ModelView, people: tuple[People, People]) -> SiteComparison:
    for after in second.scores_on(site):
        before = first.score_on(site, after.evaluation_set)
        if before and before.map is not None and after.map is not None:
            old, new = (own.get(str(after.evaluation_set)) for own in people)
            return SiteComparison(
                domain=site,
                first=before,
                second=after,
                change=shortened(after.map - before.map),
                interval=IntervalView.model_validate(change_interval(old, new)) if old and new else None,
            )
    before, after = (one.metrics.get(site, Metrics()) for one in (first, second))
    return SiteComparison(domain=site, first=before, second=after, change=None, interval=None)
