"""What every page's route does: find the session, check the token, pass the guard, and show refusals."""

from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Annotated, Any
from urllib.parse import quote, urlsplit

import structlog
from fastapi import Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from reidloop_api.dashboard.cookies import require_csrf_token, session_secret, sessions_of
from reidloop_api.dashboard.rendering import own_address, render
from reidloop_api.dashboard.wording import fault_sentence, worded
from reidloop_api.problems import code_of, headers_for, people_of, problem
from reidloop_api.routing import BoundedRoute
from reidloop_engine.errors import EngineError, WeightsError
from reidloop_services.access.audit_log import Event
from reidloop_services.core.errors import ServiceError
from reidloop_services.core.health import outages_as_errors
from reidloop_services.core.paging import Paging
from reidloop_services.jobs.service import JobView

FAULTS_NAMED = 5

Handler = Callable[[Request], Coroutine[Any, Any, Response]]

ROWS = 25
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


# Whatever goes wrong, as a page or as words that a script shows beside its form.


def refusal(request: Request, error: Exception, way_back: str) -> Response:
    status, detail = _explain(error)
    headers = headers_for(error) if isinstance(error, ServiceError) else {}
    if request.method != "GET" or "hx-request" in request.headers:
        return problem(status, code_of(error), detail, headers, people_of(error))
    if status == HTTPStatus.UNAUTHORIZED:
        return RedirectResponse(f"/ui/sign-in?next={quote(way_back, safe='')}", 303)
    page = render(request, "error.html", status, title=HTTPStatus(status).phrase, detail=detail)
    page.headers.update(headers)
    return page


def _explain(error: Exception) -> tuple[int, str]:
    match error:
        case ServiceError():
            return error.status, worded(str(error))
        case EngineError():
            return 500 if isinstance(error, WeightsError) else 422, worded(str(error))
        case HTTPException():
            return error.status_code, f"{error.detail.rstrip('.')}."
        case RequestValidationError():
            faults = error.errors()[:FAULTS_NAMED]
            return 422, " ".join(map(fault_sentence, faults))
    structlog.get_logger().error("a page failed", exc_info=error)
    return 500, "The service met a fault. Its log has the cause."


class PublicRoute(APIRoute):
    """For signing in."""

    def get_route_handler(self) -> Handler:
        handler = super().get_route_handler()

        async def admitted(request: Request) -> Response:
            async with request.app.state.admission.place("sign-in"):
                return await handler(request)

        return _as_page(admitted, own_address)


class PageRoute(BoundedRoute):
    way_back = staticmethod(own_address)  # where signing in leads, once the session has ended

    def get_route_handler(self) -> Handler:
        guarded = super().get_route_handler()

        async def signed_in(request: Request) -> Response:
            await identify(request)
            if request.method != "GET":
                require_csrf_token(request)
            return await guarded(request)

        return _as_page(signed_in, self.way_back)


def _linking_page(request: Request) -> str:
    return urlsplit(request.headers.get("referer", ""))._replace(scheme="", netloc="").geturl()


class DownloadRoute(PageRoute):
    """Its links have no `download` attribute, with which a browser would save a refusal as the file."""

    way_back = staticmethod(_linking_page)


async def identify(request: Request) -> None:
    sessions = await sessions_of(request)
    caller = await request.app.state.admission.check_key(lambda: sessions.caller(session_secret(request)))
    request.state.caller = request.app.state.rate_limit.admit(caller)


def _as_page(handler: Handler, way_back: Callable[[Request], str]) -> Handler:
    async def page(request: Request) -> Response:
        try:
            with outages_as_errors():
                response = await handler(request)
        except ClientDisconnect:
            raise
        except Exception as error:
            response = refusal(request, error, way_back(request))
        response.headers.update(HEADERS)
        return response

    return page


def stored(response: Response) -> Response:
    """It makes the page's live part catch up with the change."""
    response.headers["HX-Trigger"] = "stored"
    return response


def go_to(path: str) -> Response:
    return Response(status_code=204, headers={"HX-Redirect": path})


def go_to_job(event: Event, job: JobView) -> Response:
    event.job_id = job.id
    return go_to(f"/ui/jobs/{job.id}")


async def _rows(cursor: str | None = None) -> Paging:
    return Paging(ROWS, cursor)


RowsDep = Annotated[Paging, Depends(_rows)]
