"""An update's unpack stage, which an import has too. A fault becomes the upload's report."""

from reidloop_engine.data.listing import Report
from reidloop_engine.errors import DataError
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.updates.job import UPDATE
from reidloop_services.updates.joint import VIDEO_GOES_ALONE
from reidloop_services.updates.stages.ingest import refuse
from reidloop_services.uploads.unpack import unpack


def run_unpack(attempt: Attempt) -> None:
    request = UPDATE.request_of(attempt.job)
    try:
        unpack(attempt, VIDEO_GOES_ALONE if request.shares_an_update else None)
    except DataError as error:
        refuse(attempt, Report(errors=[str(error)]))
