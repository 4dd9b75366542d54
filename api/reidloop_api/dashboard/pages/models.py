"""The pages of model versions and of their scores."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from reidloop_api.dashboard.rendering import render
from reidloop_api.dashboard.routing import ROWS, DownloadRoute, PageRoute, go_to_job
from reidloop_api.dashboard.scores import HeatMap, trends
from reidloop_api.dependencies import ContextDep, Number
from reidloop_api.guard import EventDep, needs
from reidloop_api.routes.models import export_model
from reidloop_services.access import roles
from reidloop_services.core.db.base import LARGEST_INTEGER
from reidloop_services.core.errors import NotFoundError
from reidloop_services.core.paging import Paging
from reidloop_services.models import scores
from reidloop_services.models.card import exposures_of
from reidloop_services.models.diagnoses import NO_DIAGNOSIS, get_diagnosis, worst_queries
from reidloop_services.models.recipes import recipe_fields
from reidloop_services.models.scores import evaluate_version
from reidloop_services.models.service import get_model, list_models, live_lineage
from reidloop_services.updates import promotion
from reidloop_services.updates.loss_curve import version_losses

router = APIRouter(prefix="/ui", route_class=PageRoute)
Count = Annotated[int, Query(ge=0, le=LARGEST_INTEGER)]
VERSIONS = 10


router.add_api_route("/models/{version}/export", export_model, route_class_override=DownloadRoute)


@router.get("/models")
@needs(roles.READ_MODELS)
def models(request: Request, context: ContextDep, cursor: str | None = None, sites: Count = 0) -> Response:
    page = list_models(context, Paging(VERSIONS, cursor))
    learned = [trend for trend in trends(live_lineage(context)) if trend.learned and trend.points]
    return render(request, "models.html", page=page, heat=HeatMap(page.items, sites, ROWS), trends=learned)


@router.get("/models/{version}")
@needs(roles.READ_MODELS)
def model(request: Request, context: ContextDep, version: Number) -> Response:
    shown, lineage = get_model(context, version), live_lineage(context)
    return render(
        request,
        "model.html",
        model=shown,
        sites=scores.sites_of(shown),
        exposures=exposures_of(context, version),
        losses=version_losses(context, version),
        parent=None if shown.parent is None else get_model(context, shown.parent),
        live=lineage[-1] if lineage else None,
        recipe=recipe_fields(shown.recipe),
    )


@router.get("/compare")
@needs(roles.READ_MODELS)
def compare(request: Request, context: ContextDep, first: Count, second: Count) -> Response:
    pair = get_model(context, first), get_model(context, second)
    compared = scores.compare(context, *pair)
    parts = {"scores": compared.sites, "differences": compared.recipe}
    return render(request, "compare.html", first=pair[0], second=pair[1], **parts)


@router.get("/models/{version}/promote")
@needs(roles.PROMOTE.previewed())
def ask_about_promotion(request: Request, context: ContextDep, version: Number) -> Response:
    live = next(reversed(live_lineage(context)), None)
    purged = promotion.preview_promotion(context, version).purged_uploads
    return render(request, "ask_promotion.html", model=get_model(context, version), live=live, purged=purged)


@router.post("/models/{version}/promote")
@needs(roles.PROMOTE)
def promote(context: ContextDep, event: EventDep, version: Number) -> Response:
    return go_to_job(event, promotion.promote(context, version))


@router.post("/models/{version}/evaluations")
@needs(roles.EVALUATE)
def evaluate(context: ContextDep, event: EventDep, version: Number, site: str | None = None) -> Response:
    return go_to_job(event, evaluate_version(context, version, [site] if site else None))


@router.get("/models/{version}/evaluations/{name}")
@needs(roles.READ_DOMAINS)
def cameras(request: Request, context: ContextDep, version: Number, name: str) -> Response:
    try:
        diagnosis = get_diagnosis(context, name, version)
    except NotFoundError as error:
        if error.code != NO_DIAGNOSIS:
            raise
        diagnosis = None
    return render(request, "diagnosis.html", version=version, name=name, diagnosis=diagnosis)


@router.get("/models/{version}/evaluations/{name}/worst-queries")
@needs(roles.READ_QUERIES)
def queries(request: Request, context: ContextDep, event: EventDep, version: Number, name: str) -> Response:
    event.concerns(name, None)
    worst = worst_queries(context, name, version, pictures=True)
    return render(request, "worst_queries.html", version=version, name=name, diagnosis=worst)
