"""Playing a worker's part in the test's own process."""

import pkgutil

from sqlalchemy import select

from reidloop_services.db.base import now
from reidloop_services.domains.schemas import NewDomainOptions
from reidloop_services.domains.uploads import create_domain
from reidloop_services.jobs import leases
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.scheduling import is_ready
from reidloop_services.jobs.service import get_job
from reidloop_services.jobs.tables import Stage
from reidloop_worker.stages import STAGES
from tests.support.files import person_folders, zipped


def accept(context, name, files=None, **options):
    body = iter([zipped(files or person_folders())])
    return create_domain(context, NewDomainOptions(name=name, **options), body).job


def claim(context, job, name):
    with context.db.read() as session:
        stage_id = session.scalars(select(Stage.id).where(Stage.job_id == job.id, Stage.name == name)).one()
    return leases.claim(context, stage_id)


def pass_through(context, job, *names):
    """End these stages without doing their work."""
    for name in names:
        with Attempt(context, claim(context, job, name)).finish():
            pass


def run(attempt):
    pkgutil.resolve_name(STAGES[attempt.lease.stage])(attempt)


def work(context, job, until=None):
    """Run the job's stages for real. Gives the job as it ended, or else the claimed attempt at `until`."""
    while True:
        with context.db.read() as session:
            name = session.scalar(select(Stage.name).where(Stage.job_id == job.id, is_ready(now())))
        if name is None:
            assert until is None, f"{until} never became ready: {get_job(context, job.id)}"
            return get_job(context, job.id)
        attempt = Attempt(context, claim(context, job, name))
        if name == until:
            return attempt
        run(attempt)
