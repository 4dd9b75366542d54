"""The key check. It is middleware because FastAPI reads a form's body before any dependency runs."""

import secrets

from starlette.datastructures import Headers
from starlette.routing import get_route_path  # type: ignore[attr-defined]
from starlette.types import ASGIApp, Receive, Scope, Send

from reidloop_api.problems import problem

PUBLIC_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})


class RequireKey:
    def __init__(self, app: ASGIApp, admin_key: str) -> None:
        self.app, self.admin_key = app, admin_key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or get_route_path(scope) in PUBLIC_PATHS or self._has_key(scope):
            await self.app(scope, receive, send)
            return
        detail = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
        await problem(401, "unauthorized", detail, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    def _has_key(self, scope: Scope) -> bool:
        scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and secrets.compare_digest(
            key.strip().encode("latin-1"), self.admin_key
        )
