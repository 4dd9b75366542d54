"""What every page's route does: find the session, check the token, and then pass the API's own guard."""

from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool

from reidloop_api.dashboard.cookies import require_csrf_token, session_secret, sessions_of
from reidloop_api.dashboard.rendering import own_address, render
from reidloop_api.photos import BoundedRoute
from reidloop_api.problems import headers_for, problem_for
from reidloop_services.access.audit import Event
from reidloop_services.errors import InvalidError, ServiceError, UnauthorizedError
from reidloop_services.health import outages_as_errors
from reidloop_services.jobs.schemas import JobView
from reidloop_services.paging import Paging

Handler = Callable[[Request], Coroutine[Any, Any, Response]]

ROWS = 25
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class PublicRoute(APIRoute):
    """For signing in."""

    def get_route_handler(self) -> Handler:
        return _as_page(super().get_route_handler())


class PageRoute(BoundedRoute):
    def get_route_handler(self) -> Handler:
        guarded = super().get_route_handler()

        async def signed_in(request: Request) -> Response:
            sessions = await sessions_of(request)
            caller = await run_in_threadpool(sessions.caller, session_secret(request))
            request.state.caller = request.app.state.rate_limit.admit(caller)
            if request.method != "GET":
                require_csrf_token(request)
            return await guarded(request)

        return _as_page(signed_in)


def _as_page(handler: Handler) -> Handler:
    async def page(request: Request) -> Response:
        try:
            with outages_as_errors():
                response = await handler(request)
        except ServiceError as error:
            response = _refusal(request, error)
        except RequestValidationError as error:
            faults = (f"{_field(fault['loc'])}{fault['msg']}." for fault in error.errors())
            response = _refusal(request, InvalidError("invalid_request", " ".join(faults)))
        response.headers.update(HEADERS)
        return response

    return page


def _field(location: tuple[int | str, ...]) -> str:
    names = [part for part in location if isinstance(part, str) and part not in ("body", "query", "path")]
    return f"{names[-1].replace('_', ' ').capitalize()}: " if names else ""


def _refusal(request: Request, error: ServiceError) -> Response:
    """A script gets the problem document, which it shows beside its form."""
    if request.method != "GET" or "hx-request" in request.headers:
        return problem_for(error)
    if isinstance(error, UnauthorizedError):
        return RedirectResponse(f"/ui/sign-in?next={quote(own_address(request), safe='')}", 303)
    page = render(
        request, "error.html", error.status, title=HTTPStatus(error.status).phrase, detail=str(error)
    )
    page.headers.update(headers_for(error))
    return page


def go_to(path: str) -> Response:
    return Response(status_code=204, headers={"HX-Redirect": path})


def go_to_job(event: Event, job: JobView) -> Response:
    event.job_id = job.id
    return go_to(f"/ui/jobs/{job.id}")


async def _rows(cursor: str | None = None) -> Paging:
    return Paging(ROWS, cursor)


RowsDep = Annotated[Paging, Depends(_rows)]
