"""Errors as RFC 9457 problem documents."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from reidloop_api.observing import REQUEST_ID
from reidloop_engine.errors import EngineError, WeightsError
from reidloop_services.core.errors import BusyError, ServiceError, UnauthorizedError, describe_faults
from reidloop_services.models.detection import SeveralPeopleError
from reidloop_services.models.schemas import DetectedPerson

MEDIA_TYPE = "application/problem+json"
RETRY_AFTER_SECONDS = 1
LONGEST_DETAIL = 3000


class RateLimitedError(ServiceError):
    status = 429

    def __init__(self, detail: str, wait_seconds: int) -> None:
        super().__init__("rate_limited", detail)
        self.wait_seconds = wait_seconds


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str
    detail: str
    people: list[DetectedPerson] | None = Field(
        None, description="With `several_people`, those to choose from"
    )


def problem(
    status: int,
    code: str,
    detail: str,
    headers: Mapping[str, str] | None = None,
    people: list[DetectedPerson] | None = None,
) -> JSONResponse:
    if len(detail) > LONGEST_DETAIL:  # it may quote the request. Its end has the remedy
        detail = f"{detail[: LONGEST_DETAIL // 2]} ... {detail[-LONGEST_DETAIL // 2 :]}"
    document = Problem(
        title=HTTPStatus(status).phrase, status=status, code=code, detail=detail, people=people
    )
    return JSONResponse(document.model_dump(exclude_none=True), status, headers, MEDIA_TYPE)


def problem_for(error: ServiceError) -> JSONResponse:
    return problem(error.status, error.code, str(error), headers_for(error), people_of(error))


def people_of(error: Exception) -> list[DetectedPerson] | None:
    return error.people if isinstance(error, SeveralPeopleError) else None


def headers_for(error: ServiceError) -> dict[str, str]:
    match error:
        case UnauthorizedError():
            return {"WWW-Authenticate": "Bearer"}
        case BusyError():
            return {"Retry-After": str(RETRY_AFTER_SECONDS)}
        case RateLimitedError():
            return {"Retry-After": str(error.wait_seconds)}
    return {}


def code_of(error: Exception) -> str:
    match error:
        case ServiceError() | EngineError():
            return error.code
        case RequestValidationError():
            return "invalid_request"
        case HTTPException():
            return HTTPStatus(error.status_code).name.lower()
        case ClientDisconnect():
            return "incomplete_body"
    return "internal_error"


def add_problem_handlers(app: FastAPI) -> None:
    @app.exception_handler(ServiceError)
    async def service_error(_: Request, error: ServiceError) -> JSONResponse:
        return problem_for(error)

    @app.exception_handler(EngineError)
    async def engine_error(_: Request, error: EngineError) -> JSONResponse:
        return problem(500 if isinstance(error, WeightsError) else 422, error.code, str(error))

    @app.exception_handler(RequestValidationError)
    async def invalid_request(_: Request, error: RequestValidationError) -> JSONResponse:
        faults = describe_faults(error.errors())
        return problem(422, code_of(error), f"{faults}. /docs describes the request.")

    @app.exception_handler(HTTPException)
    async def http_error(_: Request, error: HTTPException) -> JSONResponse:
        detail = f"{error.detail.rstrip('.')}. /docs describes the routes."
        return problem(error.status_code, code_of(error), detail, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def disconnected(_: Request, error: ClientDisconnect) -> JSONResponse:
        return problem(400, code_of(error), "The connection closed before the body ended. Send it again.")

    @app.exception_handler(Exception)
    async def unexpected(request: Request, error: Exception) -> JSONResponse:
        detail = "The server met a fault. /readyz shows whether a server is down, and the log has the cause."
        # This reply is made outside all middleware.
        return problem(500, code_of(error), detail, {REQUEST_ID: request.state.request_id})
