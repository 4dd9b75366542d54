"""The erase stage: it rewrites what holds several people in one object, and sees every deletion through."""

from sqlalchemy import select

from reidloop_engine.errors import DataError
from reidloop_services.domains.tables import Upload
from reidloop_services.erased.people import credit
from reidloop_services.erased.tables import Erasure
from reidloop_services.idempotency.forgetting import forget_bodies
from reidloop_services.idempotency.tables import KeyedRequest
from reidloop_services.imports.archives import retained_imports, strip_import
from reidloop_services.jobs import transitions
from reidloop_services.jobs.artifacts import discard_artifacts
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import ACTIVE, Artifact, Job
from reidloop_services.privacy import receipts
from reidloop_services.privacy.deletion import run_erase
from reidloop_services.privacy.evaluation_packs import strip_evaluation_sets
from reidloop_services.privacy.ledger import last_erasure
from reidloop_services.updates.archives import came_before, strip_upload
from reidloop_services.updates.purge import purge_upload

UNREADABLE = (
    "The archive cannot be read, so an erasure had to delete it whole. "
    "See what `reidloop check` says of it, and upload it again."
)


def run_erasure(attempt: Attempt) -> None:
    with attempt.db.read() as session:
        erasure = session.scalar(select(Erasure).where(Erasure.job_id == attempt.job.id))
    if erasure is None or erasure.person_digest is None:
        run_erase(attempt)
        return
    if "domain" in attempt.job.request:
        _rewrite_domain(attempt, erasure)
    else:
        _rewrite_imports(attempt, erasure)
    remnants = receipts.remove_remnants(attempt.context, "gallery" in attempt.job.request)

    with attempt.write() as (session, stage):
        job, tallied = stage.job, session.get_one(Erasure, erasure.id)
        receipt = receipts.receipt(job.request, tallied.removed, remnants)
        if not any(tallied.removed.values()):  # a repeat, or a mistyped id, which must not stay on the list
            session.delete(tallied)
            other = last_erasure(session, erasure.person_digest)
            if other is None:
                error = receipts.nothing_stored(job.request)
                transitions.fail(stage, error.code, str(error))
                return
            receipt = other.result or receipt
        job.result = receipt
        transitions.end_stage(stage, "succeeded")


def _rewrite_domain(attempt: Attempt, erasure: Erasure) -> None:
    with attempt.db.read() as session:
        own = select(Upload).where(Upload.domain_id == erasure.owner_id, Upload.archive_key.is_not(None))
        uploads = session.scalars(own.where(came_before(attempt.job))).all()
    for upload in uploads:
        try:
            strip_upload(attempt, upload.id)
        except DataError:
            with attempt.write() as (session, _):
                if unreadable := session.get(Upload, upload.id):
                    for job in session.scalars(select(Job).where(Job.upload_id == upload.id)).all():
                        _give_up(job)
                    purge_upload(session, unreadable)
                    credit(session, "unreadable_archives", {erasure.id: 1})

    strip_evaluation_sets(attempt, erasure.owner_id)


def _rewrite_imports(attempt: Attempt, erasure: Erasure) -> None:
    with attempt.db.read() as session:
        imports = [
            job for job in retained_imports(session, erasure.owner_id) if job.number < attempt.job.number
        ]
    for job in imports:
        try:
            strip_import(attempt, job.id)
        except DataError:
            with attempt.write() as (session, _):
                _give_up(session.get_one(Job, job.id))
                discard_artifacts(session, Artifact.job_id == job.id)
                forget_bodies(session, KeyedRequest.job_id == job.id)
                credit(session, "unreadable_archives", {erasure.id: 1})


def _give_up(job: Job) -> None:
    if job.state in ACTIVE:
        transitions.fail(job.current_stage, "upload_purged", UNREADABLE)
