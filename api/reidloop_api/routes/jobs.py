from fastapi import APIRouter

from reidloop_api.dependencies import ContextDep, PagingDep
from reidloop_services.jobs import service
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import JobState
from reidloop_services.paging import Page

router = APIRouter(prefix="/jobs", tags=["jobs"])


@router.get("")
def list_jobs(context: ContextDep, paging: PagingDep, state: JobState | None = None) -> Page[JobView]:
    """Newest first."""
    return service.list_jobs(context, paging, state)


@router.get("/{job_id}")
def get_job(context: ContextDep, job_id: str) -> JobView:
    return service.get_job(context, job_id)


@router.post("/{job_id}/cancel")
def cancel_job(context: ContextDep, job_id: str) -> JobView:
    return service.cancel_job(context, job_id)


@router.post("/{job_id}/retry")
def retry_job(context: ContextDep, job_id: str) -> JobView:
    """Go on with a failed or cancelled job, from the stage that stopped."""
    return service.retry_job(context, job_id)
