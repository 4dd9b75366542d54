"""The routes of galleries: their items, their vectors and search."""

from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Form, Header, Query, Request, Response, UploadFile
from pydantic import ValidationError

from reidloop_api.dependencies import (
    ContextDep,
    FinderDep,
    ItemId,
    ModelsDep,
    PagingDep,
    SearcherDep,
    accepted,
)
from reidloop_api.guard import CallerDep, EventDep, needs
from reidloop_api.limits import WITH_VECTORS
from reidloop_api.routing import BoundedRoute, SearchRoute, invalid_body
from reidloop_api.uploads import ARCHIVE_BODY, Archive, Boxes, for_each, read_crops
from reidloop_engine.search.ranking import Ranking
from reidloop_services.access import roles
from reidloop_services.access.audit_log import as_target
from reidloop_services.core.db.base import LARGEST_ID, LARGEST_INTEGER
from reidloop_services.core.errors import InvalidError
from reidloop_services.core.names import Moment
from reidloop_services.core.paging import Page
from reidloop_services.galleries import enrolment, items, service
from reidloop_services.galleries.drift import describe_cameras
from reidloop_services.galleries.enrolment import enrol
from reidloop_services.galleries.entries import Entry, joined_into_tracks, parse_metadata
from reidloop_services.galleries.items import relabel
from reidloop_services.galleries.schemas import (
    CameraList,
    Enrolled,
    EnrolledVectors,
    GalleryOptions,
    GalleryView,
    GivenVectors,
    ItemDetails,
    ItemVector,
    Labels,
    Relabelled,
    Relabelling,
    SearchResult,
)
from reidloop_services.galleries.search import MAX_K, Filters, ItemQuery, VectorQuery
from reidloop_services.galleries.thresholds import Rates
from reidloop_services.galleries.vectors import parse_vector
from reidloop_services.imports import job
from reidloop_services.jobs.service import AcceptedJob
from reidloop_services.models.schemas import Framing
from reidloop_services.people.service import follow_labels, people_of
from reidloop_services.privacy import erasure
from reidloop_services.privacy.schemas import ErasureRequest

router = APIRouter(prefix="/galleries", tags=["galleries"], route_class=BoundedRoute)
search_router = APIRouter(prefix="/galleries", tags=["galleries"], route_class=SearchRoute)


IdempotencyKey = Annotated[
    str | None, Header(description="A repeat with the same key and body gets the first reply, for 24 hours")
]


AnyOf = list[str] | str | None
REPEATS = "Repeat it for items with any of several"


@router.get("")
@needs(roles.READ_GALLERIES)
def list_galleries(context: ContextDep, caller: CallerDep, paging: PagingDep) -> Page[GalleryView]:
    """The galleries that this key may see."""
    return service.list_galleries(context, paging, caller.galleries)


@router.put("/{name}", responses={201: {"model": GalleryView}})
@needs(roles.SET_GALLERY)
def put_gallery(
    context: ContextDep, name: str, response: Response, options: GalleryOptions | None = None
) -> GalleryView:
    """Create the gallery, or change its options. Turning `keep_images` off deletes the crops."""
    gallery, created = service.put_gallery(context, name, options or GalleryOptions.model_validate({}))
    response.status_code = 201 if created else 200
    return gallery


@router.get("/{name}")
@needs(roles.READ_GALLERIES)
def get_gallery(context: ContextDep, name: str) -> GalleryView:
    """One gallery, with its options and the versions that made its vectors."""
    return service.get_gallery(context, name)


@router.get("/{name}/cameras")
@needs(roles.READ_GALLERIES)
def list_cameras(context: ContextDep, name: str) -> CameraList:
    """Each camera, and whether it has changed or is new since the live version learned it."""
    return describe_cameras(context, name)


@router.delete("/{name}", status_code=202)
@needs(roles.ERASE)
def delete_gallery(context: ContextDep, name: str, response: Response) -> AcceptedJob:
    """Delete the gallery and all its items. The job's result is the receipt."""
    return accepted(erasure.delete_gallery(context, name), response)


@router.post("/{name}/items", status_code=201)
@needs(roles.ENROL)
def enrol_items(
    models: ModelsDep,
    finder: FinderDep,
    name: str,
    images: list[UploadFile],
    person_id: Annotated[list[str] | None, Form()] = None,
    camera: Annotated[list[str] | None, Form()] = None,
    captured_at: Annotated[list[Moment] | None, Form()] = None,
    idempotency_key: IdempotencyKey = None,
    captured_until: Annotated[list[Moment] | None, Form(description="A track's last time")] = None,
    track_id: Annotated[list[str] | None, Form()] = None,
    metadata: Annotated[list[str] | None, Form(description="A JSON object of your own")] = None,
    box: Boxes = None,
) -> Enrolled:
    """Enrol images. Give each field once for all, or once for each. A time without a zone is UTC.

    Of a whole frame or a photo, only the person is enrolled.
    Images with the same camera and `track_id` become one item.
    """
    count = len(images)
    labels = (
        for_each("person_id", person_id, count),
        for_each("camera", camera, count),
        for_each("captured_at", captured_at, count),
        for_each("captured_until", captured_until, count),
        for_each("track_id", track_id, count),
        for_each("metadata", [*map(parse_metadata, metadata or ())], count),
    )
    fields = zip(read_crops(finder, images, box), *labels, strict=True)
    entries = joined_into_tracks(Entry(*values) for values in fields)
    return enrol(models, name, entries, idempotency_key=idempotency_key)


@router.get("/{name}/items")
@needs(roles.READ_ITEMS)
def list_items(
    context: ContextDep,
    name: str,
    paging: PagingDep,
    person_id: Annotated[AnyOf, Query(description=REPEATS)] = None,
    camera: Annotated[AnyOf, Query(description=REPEATS)] = None,
    captured_after: Annotated[Moment | None, Query()] = None,
    captured_before: Annotated[Moment | None, Query()] = None,
    enrolled_after: Annotated[Moment | None, Query()] = None,
    enrolled_before: Annotated[Moment | None, Query()] = None,
) -> Page[ItemDetails]:
    """The gallery's items, in the order of enrolment."""
    filters = Filters(person_id, camera, captured_after, captured_before)
    return items.list_items(context, name, filters, paging, enrolled_after, enrolled_before)


@router.get("/{name}/items/{item}")
@needs(roles.READ_ITEMS)
def get_item(context: ContextDep, name: str, item: ItemId) -> ItemDetails:
    """One item's ids and times, and the address of its kept crop."""
    return items.get_item(context, name, item)


@router.patch("/{name}/items")
@needs(roles.RELABEL)
def relabel_items(context: ContextDep, event: EventDep, name: str, changes: Relabelling) -> Relabelled:
    """Give many items the same labels. A field that is left out keeps its value, and null clears it."""
    event.target = as_target("items", changes.item_ids)
    return Relabelled(items=relabel(context, name, changes.item_ids, changes, follow_labels))


@router.patch("/{name}/items/{item}")
@needs(roles.RELABEL)
def relabel_item(context: ContextDep, name: str, item: ItemId, changes: Labels) -> ItemDetails:
    """Change one item's ids, times or metadata."""
    return relabel(context, name, [item], changes, follow_labels)[0]


@router.get(
    "/{name}/items/{item}/image", response_class=Response, responses={200: {"content": {"image/*": {}}}}
)
@needs(roles.VIEW_CROP)
def get_item_image(models: ModelsDep, name: str, item: ItemId) -> Response:
    """The crop's visible pixels, as a JPEG or a PNG, where the gallery keeps images."""
    content, media_type = items.read_crop(models, name, item)
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return Response(content, media_type=media_type, headers=headers)


@router.delete("/{name}/items/{item}", status_code=202)
@needs(roles.ERASE)
def delete_item(
    context: ContextDep, event: EventDep, name: str, item: ItemId, response: Response
) -> AcceptedJob:
    """An erasure of the item. The job's result is the receipt."""
    request = ErasureRequest.model_construct(gallery=name, item_ids=[item])  # item 0 is a 404 like any other
    return accepted(erasure.erase(context, request, event), response)


@router.post("/{name}/imports", status_code=202, openapi_extra=ARCHIVE_BODY)
@needs(roles.ENROL)
def import_items(
    context: ContextDep,
    name: str,
    options: Annotated[job.NewImport, Query()],
    archive: Archive,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> AcceptedJob:
    """Enrol the images, tracks or videos of an archive, in any layout that ingest reads."""
    started = job.start_import(context, name, archive, idempotency_key, options.transfer, options)
    return accepted(started, response)


@search_router.post("/{name}/search")
@needs(roles.SEARCH)
def search_gallery(
    searcher: SearcherDep,
    finder: FinderDep,
    name: str,
    event: EventDep,
    image: list[UploadFile] | None = None,
    item_id: Annotated[int | None, Form(ge=0, le=LARGEST_ID, description="In place of `image`")] = None,
    vector: Annotated[str | None, Form(description="In place of `image`: a JSON array, or base64")] = None,
    model_version: Annotated[
        int | None, Form(ge=0, le=LARGEST_INTEGER, description="The version that made `vector`")
    ] = None,
    k: Annotated[int, Form(ge=1, le=MAX_K)] = 10,
    person_id: Annotated[AnyOf, Form(description=REPEATS)] = None,
    camera: Annotated[AnyOf, Form(description=REPEATS)] = None,
    captured_after: Annotated[Moment | None, Form()] = None,
    captured_before: Annotated[Moment | None, Form()] = None,
    group_by: Annotated[
        Literal["person"] | None, Form(description="`k` people, each by their best item")
    ] = None,
    rerank: Annotated[bool, Form(description="Order the best 100 by k-reciprocal neighbours")] = False,
    false_match_rate: Annotated[
        float | None,
        Form(gt=0, le=1, description="In place of `false_alarm_rate`: the share of pairs that match"),
    ] = None,
    false_alarm_rate: Annotated[
        float | None,
        Form(ge=1e-6, lt=1, description="The share of searches for a stranger that match; 0.05 by default"),
    ] = None,
    query_camera: Annotated[
        str | None, Form(description="The camera that saw the query, for a gallery with `centre_cameras`")
    ] = None,
    box: Boxes = None,
) -> SearchResult:
    """Find the items most like the person in an image, a vector or an item. Repeat `image` for a track.

    An image is a crop, a whole frame or a photo, and none is kept.
    """
    event.target = None if item_id is None else str(item_id)
    query = _other_query(image, box, item_id, vector, model_version)
    filters = Filters(person_id, camera, captured_after, captured_before)
    ranking = Ranking(group_by == "person", rerank)
    rates = Rates.asked(false_match_rate, false_alarm_rate)
    crops = read_crops(finder, image, box) if image else []
    found = searcher.search(name, query or crops, k, filters, ranking, rates, query_camera, people_of)
    return found.model_copy(update=Framing.of(crops))


router.add_api_route("/{name}/search", search_gallery, methods=["POST"], route_class_override=SearchRoute)


def _other_query(
    images: list[UploadFile] | None,
    boxes: list[str] | None,
    item_id: int | None,
    vector: str | None,
    model_version: int | None,
) -> VectorQuery | ItemQuery | None:
    """Checks that there is one query, and gives it unless it is the images."""
    if sum(one is not None for one in (images or None, item_id, vector)) != 1:
        raise InvalidError(
            "invalid_request", "Send exactly one of the form fields image, vector and item_id."
        )
    if not images and any(boxes or ()):
        raise InvalidError("invalid_request", "A box goes only with an image.")
    if vector is not None and model_version is not None:
        return VectorQuery(parse_vector(vector), model_version)
    if vector is not None or model_version is not None:
        raise InvalidError("invalid_request", "Send vector together with the model_version that made it.")
    return None if item_id is None else ItemQuery(item_id)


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
        raise invalid_body(error) from None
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
