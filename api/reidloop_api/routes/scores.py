from fastapi import APIRouter, Response

from reidloop_api.dependencies import ContextDep, Number, accepted
from reidloop_api.guard import EventDep, needs
from reidloop_api.routing import BoundedRoute
from reidloop_services.access import roles
from reidloop_services.jobs.service import AcceptedJob
from reidloop_services.models import diagnoses
from reidloop_services.models.schemas import Comparison, DiagnosisView, NewEvaluation, WorstQueries
from reidloop_services.models.scores import compare_versions, evaluate_version
from reidloop_services.updates.loss_curve import Losses, version_losses

router = APIRouter(prefix="/models/{version}", tags=["models"], route_class=BoundedRoute)


@router.post("/evaluations", status_code=202)
@needs(roles.EVALUATE)
def evaluate_model(
    context: ContextDep, version: Number, response: Response, body: NewEvaluation | None = None
) -> AcceptedJob:
    """Score the version on these sites' kept evaluation sets, or on all. The scores join its `metrics`."""
    return accepted(evaluate_version(context, version, body.domains if body else None), response)


@router.get("/evaluations/{name}")
@needs(roles.READ_DOMAINS)
def get_diagnosis(context: ContextDep, version: Number, name: str) -> DiagnosisView:
    """The version's scores on the site's present evaluation set, for each pair of cameras."""
    return diagnoses.get_diagnosis(context, name, version)


@router.get("/evaluations/{name}/worst-queries")
@needs(roles.READ_QUERIES)
def get_worst_queries(
    context: ContextDep,
    event: EventDep,
    response: Response,
    version: Number,
    name: str,
    pictures: bool = False,
) -> WorstQueries:
    """The twenty queries of that set that the version answers worst, each with its first results."""
    event.concerns(name, None)
    response.headers["Cache-Control"] = "no-store"
    return diagnoses.worst_queries(context, name, version, pictures=pictures)


@router.get("/comparisons/{other}")
@needs(roles.READ_MODELS)
def compare_models(context: ContextDep, version: Number, other: Number) -> Comparison:
    """What changes from this version to the other: each site's score, with an interval, and the recipe."""
    return compare_versions(context, version, other)


@router.get("/losses")
@needs(roles.READ_MODELS)
def get_model_losses(context: ContextDep, version: Number) -> Losses:
    """The curves of the training that made the version: the whole loss, and each of its parts."""
    return version_losses(context, version)
