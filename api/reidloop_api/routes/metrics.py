from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from reidloop_api.dependencies import ContextDep
from reidloop_api.guard import GuardedRoute, needs
from reidloop_services.access import callers
from reidloop_services.monitoring.metrics import InstallationMetrics

router = APIRouter(tags=["health"], route_class=GuardedRoute)


@router.get("/metrics", response_class=PlainTextResponse)
@needs(callers.READ_METRICS)
def metrics(context: ContextDep, request: Request) -> Response:
    """For Prometheus. They name the sites, so they need a key that may read those."""
    state = request.app.state
    collectors = (state.metrics, InstallationMetrics(context, state.ping_broker))
    return Response(b"".join(map(generate_latest, collectors)), media_type=CONTENT_TYPE_PLAIN_0_0_4)
