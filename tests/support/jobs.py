"""Playing a worker's part in the test's own process."""

from sqlalchemy import select

from reidloop_services.domains.schemas import NewDomainOptions
from reidloop_services.domains.uploads import create_domain
from reidloop_services.jobs import leases
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Stage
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
