"""The erase stage: it has the features rewrite what holds several people, and sees the bytes gone."""

from datetime import timedelta

from sqlalchemy import select

from reidloop_services.db.base import now
from reidloop_services.erased.tables import Erasure
from reidloop_services.jobs import transitions
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Stage
from reidloop_services.privacy import receipts
from reidloop_services.privacy.features import features_of
from reidloop_services.privacy.job import ERASE, ERASURE, Progress
from reidloop_services.privacy.ledger import last_erasure
from reidloop_services.privacy.remnants import remove_remnants

READER = "a backup, or another program that reads the database"
LONGEST_WAIT = timedelta(hours=6)


def run_erasure(attempt: Attempt) -> None:
    request = ERASURE.request_of(attempt.job)
    with attempt.db.read() as session:
        erasure = session.scalars(select(Erasure).filter_by(job_id=attempt.job.id)).one()
    if erasure.person_digest and not ERASE.output_of(attempt.stage).rewritten:
        for feature in reversed(features_of("gallery" if request.gallery else "domain")):
            feature.rewrite(attempt, erasure.owner_id, erasure.id)
    remnants = remove_remnants(attempt.context, erasure.owner_id, request.gallery is not None)

    with attempt.write() as (session, stage):
        if remnants is None:
            _wait_for_reader(attempt, stage)
            return
        ERASE.record(stage, Progress())
        erasure = session.get_one(Erasure, erasure.id)
        receipt = receipts.receipt(request, erasure.removed, remnants.notes)
        if remnants.undeleted_objects:
            receipt.undeleted_objects = remnants.undeleted_objects
        if erasure.person_digest and not any(erasure.removed.values()):  # a repeat, or a mistyped id
            session.delete(erasure)
            other = last_erasure(session, str(erasure.person_digest))
            if other is None:
                error = receipts.nothing_stored(request.domain or request.gallery)
                transitions.fail(stage, error.code, str(error))
                return
            receipt = ERASURE.result_of(other) or receipt
        ERASURE.conclude(stage.job, receipt)
        transitions.end_stage(stage, "succeeded")


def _wait_for_reader(attempt: Attempt, stage: Stage) -> None:
    """In the queue, at no cost to its attempts, so that the worker is free for other stages."""
    if stage.started_at and now() - stage.started_at > LONGEST_WAIT:
        transitions.fail(
            stage, "database_busy", f"It waited hours for {READER}. End that, and retry the job."
        )
    else:
        ERASE.record(stage, Progress(rewritten=True, waiting_for=READER))
        transitions.requeue(stage)
        stage.not_before = now() + timedelta(seconds=attempt.settings.sweep_seconds)
