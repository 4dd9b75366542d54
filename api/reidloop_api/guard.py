"""Who is calling, and whether they may: checked before the body is read, and written to the audit log."""

import secrets
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar, cast

from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.routing import get_route_path  # type: ignore[attr-defined]
from starlette.types import ASGIApp, Receive, Scope, Send

from reidloop_api.limits import Admission
from reidloop_api.problems import code_of, problem_for
from reidloop_services.access.audit_log import Event, Subject
from reidloop_services.access.keys import WRONG_KEY, authenticate
from reidloop_services.access.roles import SETTINGS_ADMIN, Action, Caller, Effect
from reidloop_services.core.errors import ServiceError, UnauthorizedError, UnavailableError
from reidloop_services.core.health import outages_as_errors
from reidloop_services.core.timeouts import current_budget
from reidloop_services.erased.personal_data import may_name_people
from reidloop_services.jobs.service import JobView
from reidloop_services.sites.schemas import DomainView

PUBLIC_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})
DASHBOARD = "/ui/"  # its routes ask for a session

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])
TARGETS = ("version", "item", "person", "key_id", "webhook_id")  # the parts of a path that the log names


# The key check. It is middleware because FastAPI reads a form's body before any dependency runs.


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


def needs(action: Action) -> Callable[[Endpoint], Endpoint]:
    def mark(endpoint: Endpoint) -> Endpoint:
        endpoint.__dict__["action"] = action
        return endpoint

    return mark


class GuardedRoute(APIRoute):
    """An endpoint without `@needs` stops the start."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler, action = self.unguarded_handler(), self.endpoint.__dict__["action"]

        async def guarded(request: Request) -> Response:
            event = request.state.event = self._event(request, action)
            try:
                with outages_as_errors(), _cause_of_unread_body():
                    if action.effect is Effect.CHANGES:
                        await run_in_threadpool(event.begin)
                    else:
                        event.begin()  # it writes nothing, and so needs no thread
                    response = await handler(request)
                    if not event.has_ended:
                        _note_reply(event, response)
            except Exception as error:
                if isinstance(error, UnavailableError):  # the log may be behind the same silent server
                    current_budget().wait_seconds /= 10
                if not event.has_ended:
                    await run_in_threadpool(event.end, code_of(error))
                raise
            if action.effect is not Effect.READS and not event.has_ended:
                await run_in_threadpool(event.end, "ok")
            return response

        return guarded

    def unguarded_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return super().get_route_handler()

    def _event(self, request: Request, action: Action) -> Event:
        """A route whose body names its subject completes this with `Event.concerns`."""
        path = request.path_params
        return Event(
            request.app.state.context,
            request.state.caller,
            action,
            domain=path.get("name", request.query_params.get("name")) if "domains" in self.tags else None,
            gallery=path.get("name") if "galleries" in self.tags else None,
            target=next((path[name] for name in TARGETS if name in path), None),
            job_id=path.get("job_id"),
            is_refresh=request.method == "GET" and "hx-request" in request.headers,
        )


def logged(event: Event, response: Response) -> Response:
    """For a handler that is in a thread anyway, which spares the guard another."""
    _note_reply(event, response)
    event.end("ok")
    return response


def _note_reply(event: Event, response: Response) -> None:
    if event.action.effect is Effect.DISCLOSES:  # nothing is, if nobody gets the reply
        current_budget().require_wanted()
        event.saw_images = bool(event.images) or _holds_images(response)
    event.job_id = response.headers.get("location", "").rpartition("/")[2] or event.job_id


def _holds_images(response: Response) -> bool:
    """Whether it is an image, or has one as a `data:` URL. No route then has to say so itself."""
    is_image = response.headers.get("content-type", "").startswith("image/")
    return is_image or b'"data:image/' in getattr(response, "body", b"")


def log_ids_of_sites(event: Event, *sites: DomainView) -> None:
    """Ingest's reports and the reviews of labels hold person ids and file names."""
    reported = (site for site in sites if any(one.report or one.label_review for one in site.uploads))
    event.log_ids_shown(*(Subject(domain=site.name) for site in reported))


def log_ids_of_jobs(event: Event, *jobs: JobView, with_report: bool = False) -> None:
    """`with_report` says that ingest's report is shown beside them."""
    named = (job for job in jobs if with_report or may_name_people(job))
    event.log_ids_shown(*(Subject(job.domain, job.gallery, job.id) for job in named))


@contextmanager
def _cause_of_unread_body() -> Iterator[None]:
    """FastAPI blames the sender for whatever stops it from reading a body, even a full disk."""
    try:
        yield
    except HTTPException as error:
        if isinstance(error.__cause__, ServiceError | OSError):
            raise error.__cause__ from None
        raise


async def guarded_event(request: Request) -> Event:
    """Every /v1 route depends on it, so one that is no GuardedRoute fails, and is not left open."""
    return cast(Event, request.state.event)


async def _caller(request: Request) -> Caller:
    return cast(Caller, request.state.caller)


EventDep = Annotated[Event, Depends(guarded_event)]
CallerDep = Annotated[Caller, Depends(_caller)]
