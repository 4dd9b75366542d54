"""The key check. It is middleware because FastAPI reads a form's body before any dependency runs."""

import secrets

from starlette.datastructures import Headers
from starlette.routing import get_route_path  # type: ignore[attr-defined]
from starlette.types import ASGIApp, Receive, Scope, Send

from reidloop_api.admission import Admission
from reidloop_api.problems import problem_for
from reidloop_services.access.keys import WRONG_KEY, authenticate
from reidloop_services.access.roles import SETTINGS_ADMIN, Caller
from reidloop_services.core.errors import ServiceError, UnauthorizedError
from reidloop_services.core.health import outages_as_errors

PUBLIC_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})
DASHBOARD = "/ui/"  # its routes ask for a session


def _needs_key(path: str) -> bool:
    return path not in PUBLIC_PATHS and not path.startswith(DASHBOARD)


class RequireKey:
    """Leaves the caller in `request.state.caller`."""

    def __init__(self, app: ASGIApp, admin_key: str) -> None:
        self.app, self.admin_key = app, admin_key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and _needs_key(get_route_path(scope)):
            try:
                with outages_as_errors():
                    caller = await self._identify(scope)
                scope.setdefault("state", {})["caller"] = scope["app"].state.rate_limit.admit(caller)
            except ServiceError as error:
                await problem_for(error)(scope, receive, send)
                return
        await self.app(scope, receive, send)

    async def _identify(self, scope: Scope) -> Caller:
        scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
        secret = key.strip().encode("latin-1")
        if scheme.lower() != "bearer":
            raise UnauthorizedError("unauthorized", WRONG_KEY)
        if secrets.compare_digest(secret, self.admin_key):
            return SETTINGS_ADMIN
        state = scope["app"].state
        admission: Admission = state.admission
        return await admission.check_key(lambda: authenticate(state.context, secret))
