"""The session's cookie, and the token that shows a request to come from one of our pages."""

import hmac
from typing import Annotated, cast

from fastapi import Depends, Request, Response

from reidloop_services.access.sessions import SESSION_LENGTH, Sessions
from reidloop_services.core.errors import ForbiddenError

CSRF_HEADER = "X-CSRF-Token"


async def sessions_of(request: Request) -> Sessions:
    return cast(Sessions, request.app.state.sessions)


SessionsDep = Annotated[Sessions, Depends(sessions_of)]


def session_secret(request: Request) -> str:
    return request.cookies.get(_cookie_name(request), "")


def keep_session(request: Request, response: Response, secret: str) -> None:
    # Any proxy's word is taken: a false one could only make the sender's own cookie stricter.
    forwarded = request.headers.get("x-forwarded-proto", "")
    response.set_cookie(
        _cookie_name(request),
        secret,
        max_age=int(SESSION_LENGTH.total_seconds()),
        httponly=True,
        samesite="lax",
        secure=request.url.scheme == "https" or forwarded.startswith("https"),
    )


def drop_session(request: Request, response: Response) -> None:
    response.delete_cookie(_cookie_name(request))


def csrf_token(request: Request) -> str:
    return hmac.digest(session_secret(request).encode(), b"csrf", "sha256").hex()


def require_csrf_token(request: Request) -> None:
    """It travels in a header, so it is checked before the body is read."""
    if not hmac.compare_digest(request.headers.get(CSRF_HEADER, "").encode(), csrf_token(request).encode()):
        raise ForbiddenError("csrf_token", "This page belongs to another session. Reload it, and try again.")


def _cookie_name(request: Request) -> str:
    """Browsers share a host's cookies among its ports, and a demo may run beside the real service."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"reidloop-{port}" if port.isascii() and port.isdecimal() else "reidloop"
