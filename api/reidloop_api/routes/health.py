from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request

from reidloop_services.core.errors import UnavailableError

router = APIRouter(tags=["health"])
SPARABLE = {"broker": "broker", "store": "object store"}


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """The process answers."""
    return {"status": "ok"}


@router.get("/readyz")
async def readyz(
    request: Request,
    without: Annotated[
        list[Literal["broker", "store"]] | None, Query(description="Do not ask this server")
    ] = None,
) -> dict[str, str]:
    """The database, the object store and the broker answer, and the disk has room."""
    if failing := await request.app.state.readiness.failing([SPARABLE[one] for one in without or ()]):
        raise UnavailableError("not_ready", f"Failing: {', '.join(failing)}. The log has the cause.")
    return {"status": "ready"}
