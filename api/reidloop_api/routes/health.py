from fastapi import APIRouter, Request

from reidloop_api.dependencies import ContextDep
from reidloop_services.errors import UnavailableError
from reidloop_services.health import failing_servers

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """The process answers."""
    return {"status": "ok"}


@router.get("/readyz")
def readyz(context: ContextDep, request: Request) -> dict[str, str]:
    """The database, the object store and the broker answer."""
    if failing := failing_servers(context, request.app.state.ping_broker):
        raise UnavailableError("not_ready", f"Failing: {', '.join(failing)}. The log has the cause.")
    return {"status": "ready"}
