"""The import stage."""

from contextlib import suppress
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.data.id_checks import check_ids
from reidloop_engine.data.report import Report
from reidloop_engine.data.screening import screen
from reidloop_engine.data.sources import open_source
from reidloop_engine.errors import DataError
from reidloop_services.erased.archives import Archive
from reidloop_services.erased.people import erased_people
from reidloop_services.galleries.enrolment import enrol
from reidloop_services.galleries.entries import Entry
from reidloop_services.idempotency.tables import KeyedRequest
from reidloop_services.imports.archives import strip_import
from reidloop_services.imports.job import ENROL, IMPORT, Enrolling, ImportResult
from reidloop_services.jobs.artifacts import discard_artifacts
from reidloop_services.jobs.attempt import Attempt, LeaseLostError
from reidloop_services.jobs.tables import Artifact
from reidloop_services.models.serving import ModelServer, Photo

BATCH = 32
SCREENING_SHARE = 0.1


class OvertakenError(LeaseLostError):
    """An erasure came after the import had read the list of them."""


def run_import(attempt: Attempt) -> None:
    models = ModelServer(attempt.context)
    while archive := strip_import(attempt, attempt.job.id):
        with suppress(OvertakenError):
            _import(attempt, models, archive)
            return


def _import(attempt: Attempt, models: ModelServer, archive: Archive) -> None:
    report, name = Report(), IMPORT.request_of(attempt.job).gallery
    with attempt.db.read() as session:
        request_id = session.scalar(select(KeyedRequest.id).filter_by(job_id=attempt.job.id))

    def record(session: Session, enrolled: int) -> None:
        # In the batch's own transaction, so that a later attempt enrols nothing twice.
        ENROL.record(attempt.fence(session), Enrolling(enrolled=enrolled))
        if erased_people(session, archive.erased.owner_id, attempt.job.number) != archive.erased:
            raise OvertakenError

    with attempt.store.open(archive.key) as file, open_source(file) as files:
        listing = archive.listing(files)
        if listing.rows or not archive.erased.erasure_ids:
            try:
                rows = screen(files, listing, report, lambda share: attempt.progress(SCREENING_SHARE * share))
            except DataError:  # its message points to the report
                with attempt.write() as (_, stage):
                    IMPORT.conclude(stage.job, _result(archive.enrolled, report))
                raise
            report.warnings += check_ids(rows)
        else:
            rows = []  # everyone in it has been erased
        for start in range(archive.enrolled, len(rows), BATCH):
            attempt.progress(SCREENING_SHARE + (1 - SCREENING_SHARE) * start / len(rows))
            batch = rows[start : start + BATCH]
            entries = [
                Entry(Photo(path, files[path].load()), person_id, camera, listing.captured_at.get(path))
                for path, person_id, camera, *_ in batch
            ]
            enrol(models, name, entries, partial(record, enrolled=start + len(batch)), request_id=request_id)
    with attempt.finish() as (session, stage):
        record(session, len(rows))
        IMPORT.conclude(stage.job, _result(len(rows), report))
        discard_artifacts(session, Artifact.job_id == attempt.job.id)


def _result(enrolled: int, report: Report) -> ImportResult:
    return ImportResult(
        enrolled=enrolled,
        rejected=report.rejected,
        warnings=report.warnings,
        tracks=report.tracks,
        examples=report.examples,
    )
