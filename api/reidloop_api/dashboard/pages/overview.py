from anyio import from_thread
from fastapi import APIRouter, Request, Response

from reidloop_api.dashboard.rendering import render
from reidloop_api.dashboard.routing import PageRoute
from reidloop_api.dashboard.scores import trends
from reidloop_api.dependencies import ContextDep
from reidloop_api.guard import CallerDep, EventDep, log_ids_of_jobs, needs
from reidloop_services.access import roles
from reidloop_services.core.paging import Paging
from reidloop_services.jobs.service import list_jobs
from reidloop_services.models.service import awaited_starter, live_lineage
from reidloop_services.ops.metrics import search_traffic
from reidloop_services.ops.notices import pending_decisions
from reidloop_services.ops.workers import queue_statuses

router = APIRouter(route_class=PageRoute)
JOBS = 5


@router.get("/")
@needs(roles.READ_MODELS)
def overview(request: Request, context: ContextDep, caller: CallerDep, event: EventDep) -> Response:
    """Each part is there only for a key that may read it."""
    lineage = live_lineage(context)
    parts: dict[str, object] = {"live": lineage[-1] if lineage else None, "trends": trends(lineage)}
    with context.db.read() as session:
        parts["awaited_starter"] = awaited_starter(session)
    if caller.may(roles.READ_JOBS):
        parts["jobs"] = [
            job
            for state in ("running", "queued")
            for job in list_jobs(context, Paging(JOBS), state, caller.galleries).items
        ]
        parts["latest_jobs"] = list_jobs(context, Paging(JOBS), None, caller.galleries).items
    if caller.may(roles.READ_METRICS):
        decisions = pending_decisions(context)
        log_ids_of_jobs(event, *decisions.failed_jobs)
        parts |= {
            "failing": from_thread.run(request.app.state.readiness.failing),
            "queues": queue_statuses(context),
            "traffic": search_traffic(context),
            "decisions": decisions,
        }
    return render(request, "overview.html", **parts)
