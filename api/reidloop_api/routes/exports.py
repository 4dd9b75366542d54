import base64
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from reidloop_api.bounded import BoundedRoute
from reidloop_api.dependencies import ContextDep, Number
from reidloop_api.guard import EventDep, needs
from reidloop_services.access import roles
from reidloop_services.models.export import Downloads, ExportFormat, OnnxInput, find_export
from reidloop_services.models.service import get_live_model

FILE = "application/octet-stream"
REPLIES: dict[int | str, dict[str, Any]] = {
    200: {"content": {FILE: {}}},
    304: {"description": "The caller has this file"},
}
Input = Annotated[OnnxInput | None, Query(description="Of an ONNX file. `nchw` is for trackers")]
Held = Annotated[str, Header(description="The ETag of the caller's file, which is its SHA-256 in quotes")]

router = APIRouter(tags=["models"], route_class=BoundedRoute)


@router.get("/models/current/export", response_class=StreamingResponse, responses=REPLIES)
@needs(roles.EXPORT_LIVE)
def export_current_model(
    request: Request,
    context: ContextDep,
    event: EventDep,
    format: ExportFormat = "safetensors",
    input: Input = None,
    if_none_match: Held = "",
) -> Response:
    """The live version's export. The header `Reidloop-Model-Version` has its number."""
    version = get_live_model(context).version
    event.target = str(version)
    return export_model(request, context, event, version, format, input, if_none_match)


@router.get("/models/{version}/export", response_class=StreamingResponse, responses=REPLIES)
@needs(roles.EXPORT)
def export_model(
    request: Request,
    context: ContextDep,
    event: EventDep,
    version: Number,
    format: ExportFormat = "safetensors",
    input: Input = None,
    if_none_match: Held = "",
) -> Response:
    """The embedding network, with its card in the file's metadata, or else DeepStream's settings for it."""
    downloads: Downloads = request.app.state.downloads
    export, file = find_export(context, version, format, input), None
    if (sha256 := downloads.checksum(export)) is None or not _names(if_none_match, sha256):
        file = downloads.file(export)
        sha256 = file.sha256
    headers = {
        "ETag": _etag(sha256),
        "Repr-Digest": f"sha-256=:{base64.b64encode(sha256).decode()}:",
        "Reidloop-Model-Version": str(version),
        "Cache-Control": "private, no-cache, no-transform",
    }
    if file is None or _names(if_none_match, sha256):
        event.action = event.action.previewed()  # nothing is disclosed, and polling must not fill the log
        return Response(status_code=HTTPStatus.NOT_MODIFIED, headers=headers)
    headers["Content-Length"] = str(file.size)
    headers["Content-Disposition"] = f'attachment; filename="{export.file_name}"'
    return StreamingResponse(file.chunks(), media_type=FILE, headers=headers)


def _etag(sha256: bytes) -> str:
    return f'"{sha256.hex()}"'


def _names(if_none_match: str, sha256: bytes) -> bool:
    """A proxy that compresses marks the tag as weak."""
    return any(tag.strip().removeprefix("W/") in ("*", _etag(sha256)) for tag in if_none_match.split(","))
