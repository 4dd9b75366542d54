from fastapi import APIRouter, Response, UploadFile

from reidloop_api.archives import RAW_BODY, RawBody
from reidloop_api.bounded import BoundedRoute
from reidloop_api.dependencies import ContextDep, ModelsDep, Number, PagingDep, accepted
from reidloop_api.guard import needs
from reidloop_api.photos import read_photos
from reidloop_api.preloading import loading_ahead
from reidloop_services.access import roles
from reidloop_services.core.paging import Page
from reidloop_services.jobs.service import AcceptedJob
from reidloop_services.models import service
from reidloop_services.models.card import ModelCard, get_card
from reidloop_services.models.schemas import Embeddings, ModelView
from reidloop_services.updates import promotion
from reidloop_services.updates.model_import import ModelFormat, bring_model

router = APIRouter(tags=["models"], route_class=BoundedRoute, lifespan=loading_ahead)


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
