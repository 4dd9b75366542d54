"""The pages of galleries and their items."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, Form, Request, Response
from pydantic import BaseModel

from reidloop_api.dashboard.pages.sites import require_confirmation
from reidloop_api.dashboard.rendering import render
from reidloop_api.dashboard.routing import ROWS, PageRoute, RowsDep, go_to, go_to_job, stored
from reidloop_api.dependencies import ContextDep, ItemId
from reidloop_api.guard import CallerDep, EventDep, needs
from reidloop_api.routes.galleries import enrol_items, relabel_item
from reidloop_services.access import roles
from reidloop_services.core.context import Context
from reidloop_services.core.errors import ConflictError
from reidloop_services.core.names import Moment
from reidloop_services.core.paging import Paging
from reidloop_services.galleries.drift import describe_cameras
from reidloop_services.galleries.items import get_item, list_items
from reidloop_services.galleries.schemas import Enrolled, GalleryOptions, Labels
from reidloop_services.galleries.search import Filters
from reidloop_services.galleries.service import (
    count_lost_to,
    get_gallery,
    get_summary,
    list_cameras,
    list_galleries,
    put_gallery,
)
from reidloop_services.privacy.erasure import delete_gallery

router = APIRouter(prefix="/ui/galleries", tags=["galleries"], route_class=PageRoute)

CAMERAS = 200  # that a filter offers


class TickedOptions(GalleryOptions):
    centre_cameras: bool = False  # a form leaves out what is unticked


class NewGallery(TickedOptions):
    name: str


class OptionsForm(TickedOptions):
    """A form leaves out what is unticked or empty, so it also says what it showed."""

    shown_centre_cameras: bool = False
    shown_keep_images: bool = False
    shown_retention_days: float | None = None
    shown_group_people: bool = False
    shown_recording_url: str | None = None

    def edits(self) -> dict[str, object]:
        """The other options stay as they are, which may no longer be as they were shown."""
        values = self.model_dump()
        return {
            name: values[name]
            for name in GalleryOptions.model_fields
            if values[name] != values[f"shown_{name}"]
        }


Options = Annotated[OptionsForm, Form()]


@router.get("")
@needs(roles.READ_GALLERIES)
def galleries(request: Request, context: ContextDep, caller: CallerDep, rows: RowsDep) -> Response:
    return render(request, "galleries.html", page=list_galleries(context, rows, caller.galleries))


@router.post("")
@needs(roles.SET_GALLERY)
def create(context: ContextDep, event: EventDep, new: Annotated[NewGallery, Form()]) -> Response:
    event.concerns(None, new.name)
    if new.keep_images:
        context.settings.require_photographs("keep_images")
    # With no options first, since those of the form could delete an existing gallery's images.
    if not put_gallery(context, new.name, GalleryOptions.model_validate({}))[1]:
        raise ConflictError("gallery_exists", f"The name {new.name!r} is taken. Choose another.")
    put_gallery(context, new.name, GalleryOptions(**new.model_dump(exclude={"name"})))
    return go_to(_address(new.name))


@router.get("/{name}")
@needs(roles.READ_GALLERIES)
def gallery(request: Request, context: ContextDep, name: str) -> Response:
    cameras = describe_cameras(context, name).items
    return render(request, "gallery.html", gallery=get_gallery(context, name), cameras=cameras)


@router.get("/{name}/options")
@needs(roles.SET_GALLERY.previewed())
def options_form(request: Request, context: ContextDep, name: str) -> Response:
    return render(request, "options.html", gallery=get_summary(context, name))


@router.post("/{name}/options/ask")
@needs(roles.SET_GALLERY.previewed())
def ask_about_options(request: Request, context: ContextDep, name: str, form: Options) -> Response:
    now = get_summary(context, name)
    changed = {option: value for option, value in form.edits().items() if value != getattr(now, option)}
    then = GalleryOptions(**now.model_dump(include={*GalleryOptions.model_fields}) | changed)
    crops, expired = count_lost_to(context, name, then)
    return render(
        request,
        "ask_options.html",
        form=form,
        now=now,
        then=then,
        changed=changed,
        crops=crops,
        expired=expired,
    )


@router.post("/{name}/options")
@needs(roles.SET_GALLERY)
def set_options(context: ContextDep, name: str, form: Options) -> Response:
    get_summary(context, name)  # an old page must not bring a deleted gallery back
    put_gallery(context, name, GalleryOptions.model_validate(form.edits()))
    return go_to(_address(name))


@router.post("/{name}/items")
@needs(roles.ENROL)
def enrol(request: Request, enrolled: Annotated[Enrolled, Depends(enrol_items)]) -> Response:
    are_tracks = all(item.track_id for item in enrolled.items)
    return stored(render(request, "enrolled.html", items=enrolled.items, are_tracks=are_tracks))


@router.get("/{name}/delete")
@needs(roles.ERASE.previewed())
def ask_about_deletion(request: Request, context: ContextDep, name: str) -> Response:
    return render(request, "ask_delete_gallery.html", gallery=get_summary(context, name))


@router.post("/{name}/delete")
@needs(roles.ERASE)
def delete(
    context: ContextDep, event: EventDep, name: str, confirmation: Annotated[str, Form()] = ""
) -> Response:
    require_confirmation(name, confirmation)
    return go_to_job(event, delete_gallery(context, name))


def _address(name: str) -> str:
    return f"/ui/galleries/{quote(name, safe='')}"


# The filters travel in a body, so a person's id stays out of proxies' logs and the browser's history.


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
