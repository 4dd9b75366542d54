from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response

from reidloop_api.dashboard.images import LOGGED_WITH_ITS_PAGE
from reidloop_api.dashboard.rendering import render
from reidloop_api.dashboard.routing import PageRoute
from reidloop_api.dependencies import ContextDep
from reidloop_api.guard import CallerDep, EventDep, needs
from reidloop_api.routes.galleries import get_item_image, search_gallery
from reidloop_services.access import callers
from reidloop_services.galleries.crops import with_crops
from reidloop_services.galleries.schemas import SearchResult
from reidloop_services.galleries.service import get_gallery, list_galleries
from reidloop_services.paging import Paging

router = APIRouter(prefix="/ui", tags=["galleries"], route_class=PageRoute)
router.add_api_route(
    "/galleries/{name}/items/{item}/image", get_item_image, dependencies=LOGGED_WITH_ITS_PAGE
)
CHOICES = 100


@router.get("/search")
@needs(callers.SEARCH.previewed())
def search_form(
    request: Request,
    context: ContextDep,
    caller: CallerDep,
    event: EventDep,
    gallery: str | None = None,
    item: int | None = None,
) -> Response:
    """A gallery beyond the first CHOICES is reached from its own page."""
    galleries = list_galleries(context, Paging(CHOICES), caller.galleries).items
    if gallery is not None and gallery not in (one.name for one in galleries):
        event.concerns(None, gallery)
        galleries.append(get_gallery(context, gallery))
    return render(request, "search.html", galleries=galleries, chosen=gallery, item=item)


@router.post("/galleries/{name}/search")
@needs(callers.SEARCH)
def search(
    request: Request, context: ContextDep, name: str, found: Annotated[SearchResult, Depends(search_gallery)]
) -> Response:
    pictured = with_crops(context, [match.item_id for match in found.matches])
    return render(request, "matches.html", gallery=name, found=found, pictured=pictured)
