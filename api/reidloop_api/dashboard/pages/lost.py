"""Addresses that lead nowhere. A browser gets a page, and a program a problem document as before."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from reidloop_api.dashboard.routing import PublicRoute, identify
from reidloop_api.guard import PUBLIC_PATHS
from reidloop_services.core.errors import NotFoundError

router = APIRouter(route_class=PublicRoute)


@router.get("/ui/{rest:path}")
async def no_such_page(request: Request, rest: str) -> Response:
    if not rest:
        return RedirectResponse("/")
    if rest.endswith("/"):
        return RedirectResponse(request.scope["raw_path"].decode("latin-1").rstrip("/"))
    await identify(request)
    raise NotFoundError("not_found", "There is no page at this address.")


class GuideBrowsers:
    """Sends /sites to /ui/sites, before the check for a key would refuse it."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["method"] == "GET" and _has_strayed(scope):
            path = scope["raw_path"].decode("latin-1")
            await RedirectResponse("/" if path == "/ui" else f"/ui{path}")(scope, receive, send)
        else:
            await self.app(scope, receive, send)


def _has_strayed(scope: Scope) -> bool:
    if scope["path"] in PUBLIC_PATHS or scope["path"].startswith(("/ui/", "/v1/", "/metrics")):
        return False
    headers = Headers(scope=scope)
    return "text/html" in headers.get("accept", "") and "authorization" not in headers
