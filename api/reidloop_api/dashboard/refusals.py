"""Whatever goes wrong, as a page or as words that a script shows beside its form."""

from http import HTTPStatus
from urllib.parse import quote

import structlog
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException

from reidloop_api.dashboard.rendering import render
from reidloop_api.dashboard.wording import fault_sentence, worded
from reidloop_api.problems import code_of, headers_for, problem
from reidloop_engine.errors import EngineError, WeightsError
from reidloop_services.core.errors import ServiceError

FAULTS_NAMED = 5


def refusal(request: Request, error: Exception, way_back: str) -> Response:
    status, detail = _explain(error)
    headers = headers_for(error) if isinstance(error, ServiceError) else {}
    if request.method != "GET" or "hx-request" in request.headers:
        return problem(status, code_of(error), detail, headers)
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
