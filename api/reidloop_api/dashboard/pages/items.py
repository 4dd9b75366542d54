"""The filters travel in a body, so a person's id stays out of proxies' logs and the browser's history."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from pydantic import BaseModel

from reidloop_api.dashboard.rendering import render
from reidloop_api.dashboard.routing import ROWS, PageRoute, stored
from reidloop_api.dependencies import ContextDep, ItemId
from reidloop_api.guard import needs
from reidloop_api.routes.galleries import relabel_item
from reidloop_services.access import roles
from reidloop_services.core.context import Context
from reidloop_services.core.names import Moment
from reidloop_services.core.paging import Paging
from reidloop_services.galleries.items import get_item, list_items
from reidloop_services.galleries.schemas import Labels
from reidloop_services.galleries.search import Filters
from reidloop_services.galleries.service import list_cameras

router = APIRouter(prefix="/ui/galleries", tags=["galleries"], route_class=PageRoute)
CAMERAS = 200  # that a filter offers


class Asked(BaseModel):
    person_id: str | None = None
    camera: list[str] = []
    captured_after: Moment | None = None
    captured_before: Moment | None = None
    enrolled_after: Moment | None = None
    enrolled_before: Moment | None = None
    cursor: str | None = None


class Ids(BaseModel):
    person_id: str | None = None
    camera: str | None = None
    track_id: str | None = None


def camera_choices(context: Context, name: str) -> dict[str, object]:
    """What a page's camera filter is made from."""
    cameras = list_cameras(context, name, CAMERAS + 1)
    return {"cameras": cameras[:CAMERAS], "has_more_cameras": len(cameras) > CAMERAS}


@router.get("/{name}/items")
@needs(roles.READ_ITEMS)
def items(request: Request, context: ContextDep, name: str) -> Response:
    return _listed(request, "items.html", context, name, Asked(), **camera_choices(context, name))


@router.post("/{name}/items/find")
@needs(roles.READ_ITEMS)
def find_items(request: Request, context: ContextDep, name: str, asked: Annotated[Asked, Form()]) -> Response:
    return _listed(request, "item_list.html", context, name, asked)


@router.get("/{name}/items/{item}/labels")
@needs(roles.READ_ITEMS)
def ask_for_labels(request: Request, context: ContextDep, name: str, item: ItemId) -> Response:
    return render(request, "ask_labels.html", name=name, item=get_item(context, name, item))


@router.post("/{name}/items/{item}/labels")
@needs(roles.RELABEL)
def set_labels(context: ContextDep, name: str, item: ItemId, ids: Annotated[Ids, Form()]) -> Response:
    """A form leaves out what was emptied."""
    relabel_item(context, name, item, Labels(**ids.model_dump()))
    return stored(Response())


def _listed(
    request: Request, template: str, context: Context, name: str, asked: Asked, **more: object
) -> Response:
    filters = Filters(asked.person_id, asked.camera, asked.captured_after, asked.captured_before)
    paging = Paging(ROWS, asked.cursor)
    page = list_items(context, name, filters, paging, asked.enrolled_after, asked.enrolled_before)
    return render(request, template, name=name, page=page, asked=asked, **more)
