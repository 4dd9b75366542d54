"""The application."""

from collections.abc import Callable
from importlib.metadata import version

from fastapi import APIRouter, Depends, FastAPI
from fastapi.security import HTTPBearer
from prometheus_client import CollectorRegistry

from reidloop_api.background import dropping_stale_indexes
from reidloop_api.dashboard.mounting import add_dashboard
from reidloop_api.dashboard.pages.lost import GuideBrowsers
from reidloop_api.deadlines import Deadlines
from reidloop_api.guard import RequireKey, guarded_event
from reidloop_api.limits import Admission, Bodies, RateLimit, a_thread_for_each_place
from reidloop_api.observing import Observe
from reidloop_api.problems import Problem, add_problem_handlers
from reidloop_api.routes import (
    access,
    galleries,
    health,
    jobs,
    links,
    models,
    people,
    privacy,
    scores,
    sites,
    transfers,
    webhooks,
)
from reidloop_api.routes.health import Readiness
from reidloop_api.routing import refuse_unknown_fields
from reidloop_services.core.context import Context
from reidloop_services.galleries.search import Searcher
from reidloop_services.models.detection import PersonFinder
from reidloop_services.models.export import Downloads
from reidloop_services.models.serving import ModelServer


def create_app(context: Context, admin_key: str, ping_broker: Callable[[], None]) -> FastAPI:
    app = FastAPI(
        title="reidloop",
        version=version("reidloop"),
        docs_url=None,  # the dashboard serves it, with assets of its own
        redoc_url=None,
        lifespan=dropping_stale_indexes,
    )
    app.state.context, app.state.readiness = context, Readiness(context, ping_broker)
    app.state.models = ModelServer(context)
    app.state.downloads = Downloads(app.state.models)
    app.state.searcher = Searcher(app.state.models)
    app.state.finder = PersonFinder(context.settings)
    app.state.admission = Admission(context.settings.max_queued_requests)
    app.state.bodies = Bodies()
    app.state.rate_limit = RateLimit(context.settings.requests_per_minute)

    v1 = APIRouter(
        lifespan=a_thread_for_each_place,
        # HTTPBearer is for the document; RequireKey enforces it.
        dependencies=[
            Depends(HTTPBearer(auto_error=False)),
            Depends(guarded_event),
            Depends(refuse_unknown_fields),
        ],
        responses={"4XX": {"model": Problem, "description": "A problem document"}},
    )
    # Routes are tried in turn, so search also stands before all others.
    v1.include_router(galleries.search_router, include_in_schema=False)
    for feature in (
        sites,
        links,
        jobs,
        models,
        scores,
        galleries,
        people,
        privacy,
        access,
        transfers,
    ):
        v1.include_router(feature.router)
    v1.include_router(webhooks.router)
    app.include_router(v1, prefix="/v1")  # with no prefix here, FastAPI would build every route to check it
    app.include_router(health.router)
    app.include_router(health.metrics_router, dependencies=[Depends(HTTPBearer(auto_error=False))])
    add_dashboard(app, admin_key)
    app.add_middleware(RequireKey, admin_key=admin_key)
    app.add_middleware(GuideBrowsers)
    app.add_middleware(Deadlines, settings=context.settings)
    app.state.metrics = CollectorRegistry()
    app.add_middleware(Observe, registry=app.state.metrics)  # last, so that it sees every reply
    add_problem_handlers(app)
    return app
