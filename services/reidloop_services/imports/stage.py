"""The import stage."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.data.id_checks import check_ids
from reidloop_engine.data.listing import Listing, Row
from reidloop_engine.data.report import Report
from reidloop_engine.data.screening import screen
from reidloop_engine.data.sources import Files
from reidloop_engine.errors import DataError
from reidloop_engine.video.footage import Footage
from reidloop_engine.video.joining import NO_CROPS
from reidloop_services.erased.archives import Archive
from reidloop_services.erased.people import erased_people
from reidloop_services.footage.findings import findings_of
from reidloop_services.footage.zips import open_archive
from reidloop_services.galleries.enrolment import enrol
from reidloop_services.idempotency.tables import KeyedRequest
from reidloop_services.imports.archives import strip_import
from reidloop_services.imports.job import CUT, ENROL, IMPORT, Enrolling, ImportResult
from reidloop_services.imports.reading import TRACK_IMAGES, as_entry, by_item, footage_in
from reidloop_services.jobs.artifacts import discard_artifacts
from reidloop_services.jobs.attempt import Attempt, LeaseLostError
from reidloop_services.jobs.kinds import NoOutput
from reidloop_services.jobs.tables import Artifact, Job
from reidloop_services.models.serving import ModelServer

BATCH = 32  # images, and the rest of the last track
SCREENING_SHARE = 0.1


class OvertakenError(LeaseLostError):
    """The import must read its archive again, as after an erasure that it had not seen."""


def run_import(attempt: Attempt) -> None:
    models = ModelServer(attempt.context)
    while archive := strip_import(attempt, attempt.job.id):
        with suppress(OvertakenError):
            _import(attempt, models, archive)
            return


def _import(attempt: Attempt, models: ModelServer, archive: Archive) -> None:
    report = Report()
    with attempt.db.read() as session:
        request = IMPORT.request_of(session.get_one(Job, attempt.job.id))
        request_id = session.scalar(select(KeyedRequest.id).filter_by(job_id=attempt.job.id))

    def record(session: Session, enrolled: int) -> None:
        # In the batch's own transaction, so that a later attempt enrols nothing twice.
        ENROL.record(attempt.fence(session), Enrolling(enrolled=enrolled))
        if erased_people(session, archive.erased.owner_id, attempt.job.number) != archive.erased:
            raise OvertakenError

    with open_archive(attempt.store, archive.key) as files:
        if not archive.enrolled and (footage := footage_in(files, request)):
            _wait_for_cut(attempt, footage)
            return
        listing, done = archive.listing(files), archive.enrolled
        if request.whole_tracks is None:
            _settle_whole_tracks(attempt, listing)
            raise OvertakenError  # to list it again, as it will from now on
        rows = _usable_rows(attempt, archive, files, listing, report)
        for batch in _batches(by_item(rows[done:], request)):
            attempt.progress(SCREENING_SHARE + (1 - SCREENING_SHARE) * done / len(rows))
            entries = [as_entry(own, files, listing, request) for own in batch]
            done += sum(map(len, batch))
            enrol(models, request.gallery, entries, partial(record, enrolled=done), request_id=request_id)
    with attempt.finish() as (session, stage):
        record(session, len(rows))
        result = _result(len(rows), report)
        result.items = len(by_item(rows, request))
        IMPORT.conclude(stage.job, result)
        discard_artifacts(session, Artifact.job_id == attempt.job.id)


def _settle_whole_tracks(attempt: Attempt, listing: Listing) -> None:
    """A manifest's rows have always become an item each, whatever other columns it had."""
    with attempt.write() as (_, stage):
        stage.job.request = stage.job.request | {"whole_tracks": listing.layout != "manifest"}


def _wait_for_cut(attempt: Attempt, footage: Footage) -> None:
    with attempt.write() as (_, stage):
        CUT.insert_before(stage, [NoOutput()])
        if all(recording.mot for recording in footage.recordings):  # so it needs no detector
            stage.job.stage(CUT.name).queue = ENROL.queue


def _usable_rows(
    attempt: Attempt, archive: Archive, files: Files, listing: Listing, report: Report
) -> list[Row]:
    was_cut = any(stage.name == CUT.name for stage in attempt.job.stages)
    of_videos = findings_of("video", [], files) if was_cut else Listing("video")
    if not listing.rows and archive.erased.erasure_ids and not (of_videos.warnings or of_videos.rejected):
        return []  # everyone in it has been erased
    report.warnings += of_videos.warnings
    try:
        if was_cut and not listing.rows:
            raise DataError(NO_CROPS)
        rows = screen(files, listing, report, lambda share: attempt.progress(SCREENING_SHARE * share))
    except DataError:  # its message points to the report
        report.rejected[:0] = of_videos.rejected
        with attempt.write() as (_, stage):
            IMPORT.conclude(stage.job, _result(archive.enrolled, report))
        raise
    report.rejected[:0] = of_videos.rejected
    report.warnings += check_ids(rows)
    return rows


def _batches(items: Sequence[list[Row]]) -> Iterator[list[list[Row]]]:
    batch, images = [], 0
    for place, rows in enumerate(items, 1):
        batch.append(rows)
        images += min(len(rows), TRACK_IMAGES)
        if images >= BATCH or place == len(items):
            yield batch
            batch, images = [], 0


def _result(enrolled: int, report: Report) -> ImportResult:
    return ImportResult(
        enrolled=enrolled,
        rejected=report.rejected,
        warnings=report.warnings,
        tracks=report.tracks,
        examples=report.examples,
    )
