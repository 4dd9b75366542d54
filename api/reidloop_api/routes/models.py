"""The routes of model versions, their exports and embeddings."""

import base64
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response, UploadFile
from fastapi.responses import StreamingResponse

from reidloop_api.background import loading_ahead
from reidloop_api.dependencies import ContextDep, FinderDep, ModelsDep, Number, PagingDep, accepted
from reidloop_api.guard import EventDep, needs
from reidloop_api.routing import BoundedRoute
from reidloop_api.uploads import RAW_BODY, RawBody, read_photos
from reidloop_services.access import roles
from reidloop_services.access.audit_log import Event
from reidloop_services.core.context import Context
from reidloop_services.core.paging import Page
from reidloop_services.jobs.service import AcceptedJob
from reidloop_services.models import service
from reidloop_services.models.card import ModelCard, get_card
from reidloop_services.models.export import (
    Downloads,
    Export,
    ExportFormat,
    OnnxInput,
    Precision,
    find_export,
    held_checksum,
)
from reidloop_services.models.schemas import Detections, Embeddings, ModelView
from reidloop_services.models.service import get_live_model
from reidloop_services.updates import promotion, pruning
from reidloop_services.updates.model_import import ModelFormat, bring_model
from reidloop_services.updates.pruning import PruneRequest, Pruning

router = APIRouter(tags=["models"], route_class=BoundedRoute, lifespan=loading_ahead)

FILE = "application/octet-stream"
REPLIES: dict[int | str, dict[str, Any]] = {
    200: {"content": {FILE: {}}},
    304: {"description": "The caller has this file"},
}
Input = Annotated[OnnxInput | None, Query(description="Of an ONNX file. `nchw` is for trackers")]
Bits = Annotated[Precision, Query(description="Of an ONNX file. `int8` is smaller and faster")]
Held = Annotated[str, Header(description="The ETag of the caller's file, which is its SHA-256 in quotes")]


@router.get("/models")
@needs(roles.READ_MODELS)
def list_models(context: ContextDep, paging: PagingDep) -> Page[ModelView]:
    """The versions, newest first."""
    return service.list_models(context, paging)


@router.post("/models", status_code=202, openapi_extra=RAW_BODY)
@needs(roles.BRING_MODEL)
def create_model(context: ContextDep, format: ModelFormat, body: RawBody, response: Response) -> AcceptedJob:
    """Bring a reidloop export, or a ResNet-50 of torchreid or fast-reid. It becomes a held version."""
    return accepted(bring_model(context, format, body), response)


@router.get("/models/current")
@needs(roles.READ_MODELS)
def get_current_model(context: ContextDep) -> ModelView:
    """The live version."""
    return service.get_live_model(context)


@router.get("/models/{version}")
@needs(roles.READ_MODELS)
def get_model(context: ContextDep, version: Number) -> ModelView:
    """One version, with its scores in percent, its recipe and the gate's reasons."""
    return service.get_model(context, version)


@router.get("/models/{version}/card")
@needs(roles.READ_MODELS)
def get_model_card(context: ContextDep, version: Number) -> ModelCard:
    """The model card, which each export holds as `model_card`."""
    return get_card(context, version)


@router.get("/models/{version}/promotion")
@needs(roles.PROMOTE.previewed())
def preview_promotion(context: ContextDep, version: Number) -> promotion.PromotionPreview:
    """What promoting this version would delete: the uploads that it learned, with their links."""
    return promotion.preview_promotion(context, version)


@router.post("/models/{version}/promote", status_code=202)
@needs(roles.PROMOTE)
def promote_model(context: ContextDep, version: Number, response: Response) -> AcceptedJob:
    """Make this version live, whatever the gate said, and delete its upload. A rollback is the same."""
    return accepted(promotion.promote(context, version), response)


@router.post("/embeddings")
@needs(roles.EMBED)
def embed_images(models: ModelsDep, images: list[UploadFile]) -> Embeddings:
    """Unit vectors from the live version. The images are not kept."""
    return models.embed_with_live(read_photos(images))


@router.post("/detections")
@needs(roles.DETECT)
def detect_people(finder: FinderDep, image: UploadFile) -> Detections:
    """The box of each person in a frame or a photo. Nothing is kept."""
    return Detections(people=finder.people_in(*read_photos([image])))


@router.post("/models/prune")
@needs(roles.PRUNE)
def prune_models(context: ContextDep, event: EventDep, request: PruneRequest) -> Pruning:
    """Delete old versions' weights and memories, except what search, a rollback or a job needs."""
    done = pruning.prune(context, request)
    event.target = "dry run" if done.dry_run else f"{len(done.pruned)} versions"
    return done


@router.get("/models/current/export", response_class=StreamingResponse, responses=REPLIES)
@needs(roles.EXPORT_LIVE)
def export_current_model(
    request: Request,
    context: ContextDep,
    event: EventDep,
    format: ExportFormat = "safetensors",
    input: Input = None,
    precision: Bits = "float32",
    if_none_match: Held = "",
) -> Response:
    """The live version's export. The header `Reidloop-Model-Version` has its number.

    A file that differs only in its model card counts as current.
    """
    version = get_live_model(context).version
    event.target = str(version)
    export = find_export(context, version, format, input, precision)
    return _download(request, context, event, export, if_none_match, any_card=True)


@router.get("/models/{version}/export", response_class=StreamingResponse, responses=REPLIES)
@needs(roles.EXPORT)
def export_model(
    request: Request,
    context: ContextDep,
    event: EventDep,
    version: Number,
    format: ExportFormat = "safetensors",
    input: Input = None,
    precision: Bits = "float32",
    if_none_match: Held = "",
) -> Response:
    """The embedding network, with its card in the file's metadata, or else DeepStream's settings for it."""
    export = find_export(context, version, format, input, precision)
    return _download(request, context, event, export, if_none_match, any_card=False)


def _download(
    request: Request, context: Context, event: Event, export: Export, if_none_match: str, *, any_card: bool
) -> Response:
    downloads: Downloads = request.app.state.downloads
    # A proxy that compresses marks the tag as weak.
    held, file = {tag.strip().removeprefix("W/").strip('"') for tag in if_none_match.split(",")} - {""}, None
    if (sha256 := held_checksum(context, export, held, any_card=any_card)) is None:
        file = downloads.file(export)
        sha256 = file.sha256
    headers = {
        "ETag": f'"{sha256}"',
        "Repr-Digest": f"sha-256=:{base64.b64encode(bytes.fromhex(sha256)).decode()}:",
        "Reidloop-Model-Version": str(export.version),
        "Cache-Control": "private, no-cache, no-transform",
    }
    if file is None or held & {"*", sha256}:
        event.action = event.action.previewed()  # nothing is disclosed, and polling must not fill the log
        return Response(status_code=HTTPStatus.NOT_MODIFIED, headers=headers)
    if file.warning:
        headers["Reidloop-Warning"] = file.warning
    headers["Content-Length"] = str(file.size)
    headers["Content-Disposition"] = f'attachment; filename="{export.file_name}"'
    return StreamingResponse(file.chunks(), media_type=FILE, headers=headers)
