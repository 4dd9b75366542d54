"""What every request passes before its route runs: it needs a place, and may have no unknown field."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Iterable
from contextlib import suppress
from difflib import get_close_matches
from typing import Any, cast, get_args, get_origin

from fastapi import Request, Response, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException

from reidloop_api.guard import GuardedRoute, logged
from reidloop_api.limits import PLAIN, WITH_IMAGES
from reidloop_api.uploads import STREAMS
from reidloop_services.access import roles
from reidloop_services.access.roles import Action, Effect
from reidloop_services.core.errors import InvalidError
from reidloop_services.core.timeouts import Budget, current_budget

EMPTYING = (roles.ERASE, roles.SET_GALLERY)  # one statement may change millions of rows

NOT_IN_QUERY = (params.Path, params.Header, params.Cookie)
NAMES_SHOWN, NAME_LENGTH = 5, 40
STRAY_BODY_BYTES, STRAY_BODY_SECONDS = 2**16, 4


# The route that every request takes: it needs a place, before its body is read.


class BoundedRoute(GuardedRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler, action = super().get_route_handler(), self.endpoint.__dict__["action"]
        has_images = self.body_field is not None and isinstance(self.body_field.field_info, params.File)
        kind = self._kind(action)

        async def bounded(request: Request) -> Response:
            state = request.app.state
            if action in EMPTYING:
                current_budget().statement_seconds = Budget().statement_seconds
            admission = state.admission
            async with admission.place_with_images(action.name) if has_images else admission.place(kind):
                if self.body_field is None:
                    return await handler(request)
                with state.bodies.limited(request, WITH_IMAGES if has_images else PLAIN) as limited:
                    return await handler(limited)

        return bounded

    def _kind(self, action: Action) -> str:
        if any(one.call in STREAMS for one in self.dependant.dependencies):
            return "upload"
        if action == roles.READ_METRICS:
            return "monitoring"
        return "changing" if action.effect is Effect.CHANGES else "reading"


class SearchRoute(BoundedRoute):
    """FastAPI solves each field and dependency afresh for each request, which takes longer than a search.

    This validates the form in one call, with the model that FastAPI made of the endpoint's fields. One thread
    then searches, encodes the reply and writes the audit entry. No router's dependency runs.
    """

    def unguarded_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        assert self.body_field
        model = cast(type[BaseModel], self.body_field.field_info.annotation)
        lists = {
            name
            for name, field in model.model_fields.items()
            if list in map(get_origin, (field.annotation, *get_args(field.annotation)))
        }

        def answer(request: Request, form: FormData) -> Response:
            given: dict[str, Any] = {}
            for name, value in form.multi_items():
                if name not in lists:
                    given[name] = value
                elif not _is_blank_file(value):
                    given.setdefault(name, []).append(value)
            try:
                fields = model.model_validate(
                    {
                        name: value
                        for name, value in given.items()
                        if value != "" and not _is_blank_file(value)
                    }
                )
            except ValidationError as error:
                raise invalid_body(error) from None
            state, event = request.app.state, request.state.event
            found = self.endpoint(
                state.searcher, state.finder, event=event, **request.path_params, **vars(fields)
            )
            return logged(event, Response(found.model_dump_json(), media_type="application/json"))

        async def handler(request: Request) -> Response:
            try:
                form = await request.form()
            except HTTPException:
                raise
            except Exception as error:
                raise HTTPException(400, "There was an error parsing the body") from error
            try:
                if request.scope["query_string"] or not form.keys() <= model.model_fields.keys():
                    await refuse_unknown_fields(request)
                return await asyncio.to_thread(answer, request, form)
            finally:
                await form.close()

        return handler


def _is_blank_file(value: object) -> bool:
    """A browser sends one where no file was chosen."""
    return isinstance(value, UploadFile) and not value.filename and not value.size


def invalid_body(error: ValidationError) -> RequestValidationError:
    faults = error.errors(include_input=False)
    return RequestValidationError([{**one, "loc": ("body", *one["loc"])} for one in faults])


# Refusing what a route would ignore: a misspelt filter must not search everything. The models of JSON bodies
# forbid unknown keys themselves.


async def refuse_unknown_fields(request: Request) -> None:
    route: APIRoute = request.scope["route"]
    body = route.body_field
    in_form = []
    if body and isinstance(body.field_info, params.Form):
        in_form = [*cast(type[BaseModel], body.field_info.annotation).model_fields]
    declared = get_flat_params(route.dependant)  # the fields of a model of the query bear no mark
    in_query = [field.alias for field in declared if not isinstance(field.field_info, NOT_IN_QUERY)]

    _refuse("query parameter", request.query_params, in_query, ("form field", in_form))
    if in_form:
        _refuse("form field", await request.form(), in_form, ("query parameter", in_query))
    elif not body and "requestBody" not in (route.openapi_extra or {}):
        _refuse("body field", await _stray_fields(request), [], ("query parameter", in_query))


async def _stray_fields(request: Request) -> Iterable[str]:
    """In the body of a route that takes none. Many clients send `{}` out of habit, which stays welcome."""
    length = int(request.headers.get("content-length", 0))
    if length > STRAY_BODY_BYTES:
        raise InvalidError("invalid_request", "This route takes no body.")
    with suppress(ValueError, RecursionError, TimeoutError):
        async with asyncio.timeout(STRAY_BODY_SECONDS):
            if length and "json" in request.headers.get("content-type", ""):
                return fields if isinstance(fields := await request.json(), dict) else ()
            if length:
                async with request.form() as form:
                    return [name for name in form if name != "{}"]  # curl labels any `-d` a form
    return ()


def _refuse(kind: str, given: Iterable[str], known: list[str], other: tuple[str, Collection[str]]) -> None:
    if not (unknown := [name for name in given if name not in known]):
        return
    other_kind, others = other
    sentences = []
    for name in unknown[:NAMES_SHOWN]:
        shown = name[:NAME_LENGTH]
        sentences.append(f"The {kind} {shown!r} is unknown.")
        if name in others:
            sentences.append(f"Send it as a {other_kind}.")
        elif close := get_close_matches(shown, known, 1):
            sentences.append(f"Did you mean {close[0]!r}?")
    if len(unknown) > NAMES_SHOWN:
        sentences.append(f"So are {len(unknown) - NAMES_SHOWN} more.")
    sentences.append(
        f"This route's {kind}s are: {', '.join(known)}." if known else f"This route has no {kind}s."
    )
    raise InvalidError("invalid_request", " ".join(sentences))
