"""The evaluate stage. Its details hold the scores that belong to no version yet, by evaluation set."""

from dataclasses import asdict
from functools import cache, partial
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.evaluation.evaluate import evaluate
from reidloop_engine.evaluation.metrics import Scores
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.runtime import Runtime
from reidloop_services.domains.evaluation_sets import open_evaluation_set
from reidloop_services.domains.tables import EvaluationSet
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Job
from reidloop_services.models.service import live_number
from reidloop_services.models.serving import load_version
from reidloop_services.models.tables import Score
from reidloop_services.updates.inputs import recipe_of
from reidloop_services.updates.plan import Plan


class Measurement(NamedTuple):
    subject: int | str  # a version, "candidate" or "untrained"
    evaluation_set: EvaluationSet


def run_evaluate(attempt: Attempt) -> None:
    with attempt.db.read() as session:
        wanted = _wanted(session, attempt.job)
        missing = [one for one in wanted if not _is_measured(session, attempt, one)]
    load = cache(partial(_load, attempt))
    total, done = sum(one.evaluation_set.images for one in missing), 0
    for one in missing:
        size = one.evaluation_set.images

        def progress(share: float, done: int = done, size: int = size) -> None:
            attempt.progress((done + share * size) / total)

        with open_evaluation_set(attempt.context, one.evaluation_set.id) as images:
            if images is not None:
                _record(attempt, one, evaluate(load(one.subject), images, Runtime.detect(), progress))
        done += size
    with attempt.finish("succeeded" if wanted else "skipped"):
        pass


def _wanted(session: Session, job: Job) -> list[Measurement]:
    is_own = EvaluationSet.upload_id == job.upload_id
    # Later footage may have marked this site's set for deletion; its purge comes after our turn.
    in_reach = EvaluationSet.keep | (EvaluationSet.domain_id == job.domain_id)
    usable = select(EvaluationSet).where(EvaluationSet.key.is_not(None), in_reach)
    by_domain = {found.domain_id: found for found in session.scalars(usable.order_by(is_own))}
    own = [found for found in by_domain.values() if found.domain_id == job.domain_id]
    if job.plan is None:  # for evaluation only
        live = live_number(session)
        return [Measurement(live, found) for found in own if live]
    parent = Plan.of(job).parent
    candidate = [Measurement("candidate", found) for found in by_domain.values()]
    if parent is None:
        return candidate + [Measurement("untrained", found) for found in own]
    return candidate + [Measurement(parent, found) for found in by_domain.values()]


def _is_measured(session: Session, attempt: Attempt, one: Measurement) -> bool:
    if isinstance(one.subject, int):
        return session.get(Score, (one.subject, one.evaluation_set.id)) is not None
    return one.evaluation_set.id in attempt.details.get(one.subject, {})


def _load(attempt: Attempt, subject: int | str) -> Embedder:
    if isinstance(subject, int):
        return load_version(attempt.context, subject)
    if subject == "candidate":
        return Embedder.from_bytes(attempt.store.get(attempt.artifacts["weights"]))
    return Embedder.from_pretrained(recipe_of(attempt).network, Pretrained(attempt.settings.pretrained_dir))


def _record(attempt: Attempt, one: Measurement, scores: Scores) -> None:
    set_id = one.evaluation_set.id
    with attempt.write() as (session, stage):
        if isinstance(one.subject, str):
            measured = stage.details.get(one.subject, {}) | {set_id: asdict(scores)}
            stage.details = stage.details | {one.subject: measured}
        elif session.get(EvaluationSet, set_id):  # its domain may have been deleted meanwhile
            session.merge(Score(version=one.subject, evaluation_set_id=set_id, **asdict(scores)))
