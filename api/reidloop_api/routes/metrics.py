from anyio import from_thread
from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from reidloop_api.bounded import BoundedRoute
from reidloop_api.dependencies import ContextDep
from reidloop_api.guard import needs
from reidloop_services.access import roles
from reidloop_services.ops.metrics import InstallationMetrics

router = APIRouter(tags=["health"], route_class=BoundedRoute)


@router.get("/metrics", response_class=PlainTextResponse)
@needs(roles.READ_METRICS)
def metrics(context: ContextDep, request: Request) -> Response:
    """For Prometheus. They name the sites, so they need a key that may read those."""
    state = request.app.state
    collectors = (state.metrics, InstallationMetrics(context, from_thread.run(state.readiness.failing)))
    return Response(b"".join(map(generate_latest, collectors)), media_type=CONTENT_TYPE_PLAIN_0_0_4)
