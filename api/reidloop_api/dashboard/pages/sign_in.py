"""The form sends its key to the API for a link, and follows that. So no public route reads a body."""

import re

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from reidloop_api.dashboard.cookies import SessionsDep, keep_session
from reidloop_api.dashboard.rendering import render
from reidloop_api.dashboard.routing import PublicRoute
from reidloop_services.core.errors import UnauthorizedError

router = APIRouter(prefix="/ui/sign-in", route_class=PublicRoute)
OWN_PAGE = re.compile(r"/ui/(?!sign-in)[!-~]*")


@router.get("")
def sign_in_form(request: Request) -> Response:
    return render(request, "sign_in.html", refusal="")


@router.get("/{link}")
def follow_link(request: Request, sessions: SessionsDep, link: str, next: str = "/") -> Response:
    try:
        secret = sessions.sign_in(link)
    except UnauthorizedError as error:
        return render(request, "sign_in.html", error.status, refusal=str(error))
    response = RedirectResponse(next if OWN_PAGE.fullmatch(next) else "/", 303)
    keep_session(request, response, secret)
    return response
