"""The erase stage: it has the features rewrite what holds several people, and sees the bytes gone."""

from sqlalchemy import select

from reidloop_services.erased.tables import Erasure
from reidloop_services.jobs import transitions
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.privacy import receipts
from reidloop_services.privacy.features import features_of
from reidloop_services.privacy.job import ERASURE
from reidloop_services.privacy.ledger import last_erasure


def run_erasure(attempt: Attempt) -> None:
    request = ERASURE.request_of(attempt.job)
    with attempt.db.read() as session:
        erasure = session.scalar(
            select(Erasure).filter_by(job_id=attempt.job.id).where(Erasure.person_digest.is_not(None))
        )
    if erasure:
        for feature in reversed(features_of("gallery" if request.gallery else "domain")):
            feature.rewrite(attempt, erasure.owner_id, erasure.id)
    remnants = receipts.remove_remnants(attempt.context, request.gallery is not None)

    with attempt.write() as (session, stage):
        erasure = erasure and session.get_one(Erasure, erasure.id)
        receipt = receipts.receipt(request, erasure.removed if erasure else request.removed, remnants)
        if erasure and not any(erasure.removed.values()):  # a repeat, or a mistyped id, which must not stay
            session.delete(erasure)
            other = last_erasure(session, str(erasure.person_digest))
            if other is None:
                error = receipts.nothing_stored(request.domain or request.gallery)
                transitions.fail(stage, error.code, str(error))
                return
            receipt = ERASURE.result_of(other) or receipt
        ERASURE.conclude(stage.job, receipt)
        transitions.end_stage(stage, "succeeded")
