from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Request, Response
from pydantic import BaseModel, Json

from reidloop_api.dashboard.pages.galleries import camera_choices
from reidloop_api.dashboard.rendering import LOGGED_WITH_ITS_PAGE, render
from reidloop_api.dashboard.routing import PageRoute
from reidloop_api.dependencies import ContextDep
from reidloop_api.guard import CallerDep, EventDep, needs
from reidloop_api.routes.galleries import get_item_image, search_gallery
from reidloop_services.access import roles
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import LARGEST_ID
from reidloop_services.core.errors import NotFoundError
from reidloop_services.core.paging import Paging
from reidloop_services.galleries.items import get_item
from reidloop_services.galleries.schemas import Labels, SearchResult, recording_link
from reidloop_services.galleries.search import with_crops
from reidloop_services.galleries.service import get_summary, list_galleries

router = APIRouter(prefix="/ui", tags=["galleries"], route_class=PageRoute)
router.add_api_route(
    "/galleries/{name}/items/{item}/image", get_item_image, dependencies=LOGGED_WITH_ITS_PAGE
)
CHOICES = 100
MOST_RESULTS = 100  # that the form asks for


class EarlierSearch(BaseModel):
    ranking: Json[SearchResult]


@router.get("/search")
@needs(roles.SEARCH.previewed())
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
        galleries.append(get_summary(context, gallery))
    chosen = gallery or next((one.name for one in galleries), None)
    cameras = camera_choices(context, chosen) if chosen else {}
    return render(request, "search.html", galleries=galleries, chosen=chosen, item=item, **cameras)


@router.post("/galleries/{name}/search")
@needs(roles.SEARCH)
def search(
    request: Request, context: ContextDep, name: str, found: Annotated[SearchResult, Depends(search_gallery)]
) -> Response:
    return _results(request, context, name, found, is_earlier=False)


@router.post("/galleries/{name}/search/again")
@needs(roles.SEARCH)
def show_again(
    request: Request, context: ContextDep, name: str, earlier: Annotated[EarlierSearch, Form()]
) -> Response:
    """For the browser's Back button, since nobody keeps the photo. Items that have gone are left out."""
    found, matches = earlier.ranking, []
    template = get_summary(context, name).recording_url
    for match in found.matches[:MOST_RESULTS]:
        if 0 <= match.item_id <= LARGEST_ID:
            with suppress(NotFoundError):
                labels = get_item(context, name, match.item_id).model_dump(include={*Labels.model_fields})
                matches.append(match.model_copy(update=labels | {"url": recording_link(template, labels)}))
    return _results(request, context, name, found.model_copy(update={"matches": matches}), is_earlier=True)


def _results(
    request: Request, context: Context, name: str, found: SearchResult, is_earlier: bool
) -> Response:
    """The browser keeps the ranking in its history, so that holds no labels."""
    nothing = dict.fromkeys([*Labels.model_fields, "url"])
    unlabelled = [match.model_copy(update=nothing) for match in found.matches]
    ranking = found.model_copy(update={"matches": unlabelled}).model_dump_json()
    pictured = with_crops(context, [match.item_id for match in found.matches])
    return render(
        request,
        "matches.html",
        gallery=name,
        found=found,
        pictured=pictured,
        ranking=ranking,
        is_earlier=is_earlier,
    )
