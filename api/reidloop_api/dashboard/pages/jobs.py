from datetime import timedelta

from fastapi import APIRouter, Request, Response

from reidloop_api.dashboard.rendering import render
from reidloop_api.dashboard.routing import DownloadRoute, PageRoute, RowsDep, go_to_job
from reidloop_api.dependencies import ContextDep
from reidloop_api.guard import CallerDep, EventDep, log_ids_of_jobs, needs
from reidloop_api.routes.jobs import WITHIN_REACH
from reidloop_services.access import roles
from reidloop_services.core.db.base import now
from reidloop_services.jobs import service
from reidloop_services.jobs.service import JobView
from reidloop_services.jobs.tables import JobState
from reidloop_services.models.service import get_model
from reidloop_services.ops import job_control
from reidloop_services.updates.loss_curve import job_losses
from reidloop_services.updates.views import summarise_update

router = APIRouter(prefix="/ui/jobs", route_class=PageRoute)
YOUNG = timedelta(seconds=5)  # Many jobs end within this time, so their page asks more often.


@router.get("")
@needs(roles.READ_JOBS)
def jobs(
    request: Request, context: ContextDep, caller: CallerDep, rows: RowsDep, state: JobState | None = None
) -> Response:
    return render(request, "jobs.html", page=service.list_jobs(context, rows, state, caller.galleries))


@router.get("/{job_id}", dependencies=WITHIN_REACH)
@needs(roles.READ_JOBS)
def job(request: Request, context: ContextDep, event: EventDep, job_id: str) -> Response:
    shown, update = service.get_job(context, job_id), summarise_update(context, job_id)
    log_ids_of_jobs(event, shown, with_report=bool(update and update.report))
    number = (shown.result or {}).get("model_version")
    return render(
        request,
        "job.html",
        job=shown,
        poll_seconds=0.25 if now() - shown.created_at < YOUNG else 1,
        update=update,
        model=None if number is None else get_model(context, number),
        losses=job_losses(context, job_id),
    )


@router.post("/{job_id}/cancel", dependencies=WITHIN_REACH)
@needs(roles.CANCEL_JOB)
def cancel(context: ContextDep, event: EventDep, job_id: str) -> Response:
    return go_to_job(event, job_control.cancel_job(context, job_id))


@router.post("/{job_id}/retry", dependencies=WITHIN_REACH)
@needs(roles.RETRY_JOB)
def retry(context: ContextDep, event: EventDep, job_id: str) -> Response:
    return go_to_job(event, job_control.retry_job(context, job_id))


@needs(roles.READ_JOBS)
def receipt(context: ContextDep, event: EventDep, job_id: str, response: Response) -> JobView:
    found = service.get_job(context, job_id)
    log_ids_of_jobs(event, found)
    response.headers["Content-Disposition"] = f'attachment; filename="receipt-{found.id}.json"'
    return found


router.add_api_route(
    "/{job_id}/receipt", receipt, dependencies=WITHIN_REACH, route_class_override=DownloadRoute
)
