"""Keeping scores and their diagnoses."""

from dataclasses import asdict
from typing import NamedTuple

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from reidloop_engine.evaluation.diagnosis import Diagnosis
from reidloop_engine.evaluation.metrics import Interval, Person, Scores
from reidloop_services.domains.tables import EvaluationSet, StoredDiagnosis
from reidloop_services.models.tables import Score, Version

IS_KEPT = EvaluationSet.key.is_not(None) & EvaluationSet.keep  # a site has one such set at most


class Measured(NamedTuple):
    scores: Scores
    interval: Interval
    diagnosis: Diagnosis


def score_row(version: int, set_id: str, scores: Scores, interval: Interval | None) -> Score:
    ends = asdict(interval) if interval else None
    return Score(version=version, evaluation_set_id=set_id, **asdict(scores), map_interval=ends)


def keep_score(session: Session, version: int, set_id: str, measured: Measured) -> None:
    if session.get(EvaluationSet, set_id):  # its site may have been deleted meanwhile
        session.merge(score_row(version, set_id, measured.scores, measured.interval))
        keep_diagnosis(session, session.get_one(Version, version).job_id, set_id, measured.diagnosis)


def keep_diagnosis(session: Session, job_id: str, set_id: str, diagnosis: Diagnosis) -> None:
    """Not of a set that has meanwhile lost someone, or been deleted."""
    if session.scalar(select(EvaluationSet.key).filter_by(id=set_id)):
        session.merge(StoredDiagnosis(evaluation_set_id=set_id, job_id=job_id, **asdict(diagnosis)))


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
