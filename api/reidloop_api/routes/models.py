from collections.abc import Iterator
from typing import IO, Literal

from fastapi import APIRouter, Response, UploadFile
from fastapi.responses import StreamingResponse

from reidloop_api.dependencies import ContextDep, ModelsDep, Number, PagingDep, accepted
from reidloop_api.guard import needs
from reidloop_api.photos import BoundedRoute, read_photos
from reidloop_services.access import callers
from reidloop_services.jobs.schemas import AcceptedJob
from reidloop_services.models import publishing, service
from reidloop_services.models.schemas import Embeddings, ModelView
from reidloop_services.paging import Page

router = APIRouter(tags=["models"], route_class=BoundedRoute)


@router.get("/models")
@needs(callers.READ_MODELS)
def list_models(context: ContextDep, paging: PagingDep) -> Page[ModelView]:
    """Newest first."""
    return service.list_models(context, paging)


@router.get("/models/current")
@needs(callers.READ_MODELS)
def get_current_model(context: ContextDep) -> ModelView:
    return service.get_live_model(context)


@router.get("/models/{version}")
@needs(callers.READ_MODELS)
def get_model(context: ContextDep, version: Number) -> ModelView:
    return service.get_model(context, version)


@router.post("/models/{version}/promote", status_code=202)
@needs(callers.PROMOTE)
def promote_model(context: ContextDep, version: Number, response: Response) -> AcceptedJob:
    """Make this version live, whatever the gate said. Rolling back is promoting an earlier version."""
    return accepted(publishing.promote(context, version), response)


@router.get("/models/{version}/export", response_class=StreamingResponse)
@needs(callers.EXPORT)
def export_model(
    context: ContextDep, version: Number, format: Literal["safetensors"] = "safetensors"
) -> StreamingResponse:
    """The embedding network, with its preprocessing in the file's metadata."""
    headers = {"Content-Disposition": f'attachment; filename="reidloop-v{version}.{format}"'}
    content = _chunks(service.open_weights(context, version))
    return StreamingResponse(content, media_type="application/octet-stream", headers=headers)


@router.post("/embeddings")
@needs(callers.EMBED)
def embed_images(models: ModelsDep, images: list[UploadFile]) -> Embeddings:
    """Unit vectors from the live version. The images are not kept."""
    return models.embed_with_live(read_photos(images))


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        yield from iter(lambda: file.read(2**20), b"")
