from fastapi import APIRouter, Depends

from reidloop_api.dependencies import ContextDep, PagingDep
from reidloop_api.guard import CallerDep, EventDep, log_ids_of_jobs, needs
from reidloop_api.routing import BoundedRoute
from reidloop_services.access import roles
from reidloop_services.core.paging import Page
from reidloop_services.jobs import service
from reidloop_services.jobs.service import JobView
from reidloop_services.jobs.tables import JobState
from reidloop_services.ops import job_control
from reidloop_services.updates.loss_curve import Losses, job_losses

router = APIRouter(prefix="/jobs", tags=["jobs"], route_class=BoundedRoute)


def _within_reach(context: ContextDep, event: EventDep, job_id: str) -> None:
    job = service.get_job(context, job_id)
    event.concerns(job.domain, job.gallery)


WITHIN_REACH = [Depends(_within_reach)]


@router.get("")
@needs(roles.READ_JOBS)
def list_jobs(
    context: ContextDep, caller: CallerDep, event: EventDep, paging: PagingDep, state: JobState | None = None
) -> Page[JobView]:
    """The jobs, newest first."""
    page = service.list_jobs(context, paging, state, caller.galleries)
    log_ids_of_jobs(event, *page.items)
    return page


@router.get("/{job_id}", dependencies=WITHIN_REACH)
@needs(roles.READ_JOBS)
def get_job(context: ContextDep, event: EventDep, job_id: str) -> JobView:
    """One job, with the progress of each stage and an estimate of the time left."""
    job = service.get_job(context, job_id)
    log_ids_of_jobs(event, job)
    return job


@router.get("/{job_id}/losses", dependencies=WITHIN_REACH)
@needs(roles.READ_JOBS)
def get_job_losses(context: ContextDep, job_id: str) -> Losses:
    """The curves of an update's training so far: the whole loss, and each of its parts."""
    return job_losses(context, job_id)


@router.post("/{job_id}/cancel", dependencies=WITHIN_REACH)
@needs(roles.CANCEL_JOB)
def cancel_job(context: ContextDep, job_id: str) -> JobView:
    """Stop the job. It can be retried later."""
    return job_control.cancel_job(context, job_id)


@router.post("/{job_id}/retry", dependencies=WITHIN_REACH)
@needs(roles.RETRY_JOB)
def retry_job(context: ContextDep, job_id: str) -> JobView:
    """Go on with a failed or cancelled job, from the stage that stopped."""
    return job_control.retry_job(context, job_id)
