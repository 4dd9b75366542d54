"""Playing a worker's part in the test's own process."""

from sqlalchemy import select

from reidloop_services.core.db.base import now
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.scheduler import is_ready
from reidloop_services.jobs.service import get_job
from reidloop_services.jobs.tables import Stage
from reidloop_services.ops.job_control import kind_of
from reidloop_services.sites.schemas import NewDomainOptions
from reidloop_services.updates.promotion import PROMOTION, PromotionRequest
from reidloop_services.updates.stages.inputs import recipe_of
from reidloop_services.updates.submit import create_domain
from tests.support.files import person_folders, zipped
from tests.support.graphs import stock_graph


def accept(context, name, files=None, **options):
    body = iter([zipped(files or person_folders())])
    return create_domain(context, NewDomainOptions(name=name, **options), body).job


def add_finished_job(session, **owners):
    """For a row that must name a job."""
    job = PROMOTION.create(session, PromotionRequest(version=1), **owners)
    scheduler.skip(job, *(stage.name for stage in job.stages))
    return job


def claim(context, job, name):
    """Of a stage in several parts, the first that waits. An upload is unpacked on the way to its reader."""
    if name in ("ingest", "import") and (lease := claim(context, job, "unpack")):
        run(Attempt(context, lease))
    named = select(Stage.id).where(Stage.job_id == job.id, Stage.name == name)
    with context.db.read() as session:
        stage_id = session.scalars(named.order_by(Stage.state != "queued", Stage.part)).first()
    return scheduler.claim(context, stage_id)


def pass_through(context, job, *names):
    """End these stages without doing their work."""
    for name in names:
        with Attempt(context, claim(context, job, name)).finish():
            pass


def run(attempt):
    if attempt.lease.stage == "train":
        stock_graph(attempt.context, recipe_of(attempt).network)
    kind_of(attempt.job).step(attempt.lease.stage).run(attempt)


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
