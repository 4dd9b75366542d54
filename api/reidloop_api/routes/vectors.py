"""A gallery's vectors, in and out."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from reidloop_api.bodies import WITH_VECTORS
from reidloop_api.bounded import BoundedRoute
from reidloop_api.dependencies import ContextDep, PagingDep, SearcherDep
from reidloop_api.guard import needs
from reidloop_api.routes.galleries import REPEATS, AnyOf, IdempotencyKey
from reidloop_services.access import roles
from reidloop_services.core.names import Moment
from reidloop_services.core.paging import Page
from reidloop_services.galleries import enrolment, items
from reidloop_services.galleries.schemas import EnrolledVectors, GivenVectors, ItemVector
from reidloop_services.galleries.search import Filters

router = APIRouter(prefix="/galleries", tags=["galleries"], route_class=BoundedRoute)


async def _unparsed_body(request: Request) -> AsyncIterator[bytes]:
    """FastAPI would parse its millions of numbers on the event loop, where every search waits."""
    with request.app.state.bodies.limited(request, WITH_VECTORS) as limited:
        yield await limited.body()


def _described_body() -> dict[str, Any]:
    schema = GivenVectors.model_json_schema()
    schema["properties"]["items"]["items"] = schema.pop("$defs")["GivenItem"]
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


@router.post(
    "/{name}/vectors", status_code=201, response_model=EnrolledVectors, openapi_extra=_described_body()
)
@needs(roles.ENROL)
def enrol_vectors(
    context: ContextDep,
    name: str,
    body: Annotated[bytes, Depends(_unparsed_body)],
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Enrol vectors that an exported model computed, all or none. Those of an older version are mapped."""
    try:
        given = GivenVectors.model_validate_json(body)
    except ValidationError as error:
        faults = error.errors(include_input=False)
        raise RequestValidationError([{**one, "loc": ("body", *one["loc"])} for one in faults]) from None
    enrolled = enrolment.enrol_vectors(context, name, given, idempotency_key)
    return Response(enrolled.model_dump_json(), 201, media_type="application/json")


@router.get("/{name}/vectors")
@needs(roles.EXPORT_VECTORS)
def export_vectors(
    searcher: SearcherDep,
    name: str,
    paging: PagingDep,
    person_id: Annotated[AnyOf, Query(description=REPEATS)] = None,
    camera: Annotated[AnyOf, Query(description=REPEATS)] = None,
    captured_after: Annotated[Moment | None, Query()] = None,
    captured_before: Annotated[Moment | None, Query()] = None,
    encoding: items.Encoding = "numbers",
) -> Page[ItemVector]:
    """The items with their vectors, as the version that searches the gallery sees them."""
    filters = Filters(person_id, camera, captured_after, captured_before)
    return items.list_vectors(searcher.reader, name, filters, paging, encoding)
