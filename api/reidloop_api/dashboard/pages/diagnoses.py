from fastapi import APIRouter, Request, Response

from reidloop_api.dashboard.rendering import render
from reidloop_api.dashboard.routing import PageRoute, go_to_job
from reidloop_api.dependencies import ContextDep, Number
from reidloop_api.guard import EventDep, needs
from reidloop_services.access import roles
from reidloop_services.core.errors import NotFoundError
from reidloop_services.models.diagnoses import NO_DIAGNOSIS, get_diagnosis, worst_queries
from reidloop_services.models.scores import evaluate_version

router = APIRouter(prefix="/ui/models/{version}/evaluations", route_class=PageRoute)


@router.post("")
@needs(roles.EVALUATE)
def evaluate(context: ContextDep, event: EventDep, version: Number, site: str | None = None) -> Response:
    return go_to_job(event, evaluate_version(context, version, [site] if site else None))


@router.get("/{name}")
@needs(roles.READ_DOMAINS)
def cameras(request: Request, context: ContextDep, version: Number, name: str) -> Response:
    try:
        diagnosis = get_diagnosis(context, name, version)
    except NotFoundError as error:
        if error.code != NO_DIAGNOSIS:
            raise
        diagnosis = None
    return render(request, "diagnosis.html", version=version, name=name, diagnosis=diagnosis)


@router.get("/{name}/worst-queries")
@needs(roles.READ_QUERIES)
def queries(request: Request, context: ContextDep, event: EventDep, version: Number, name: str) -> Response:
    event.concerns(name, None)
    worst = worst_queries(context, name, version, pictures=True)
    return render(request, "worst_queries.html", version=version, name=name, diagnosis=worst)
