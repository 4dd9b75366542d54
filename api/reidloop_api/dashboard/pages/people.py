"""A gallery's people. The filters travel in a body, as those of items do."""

from collections import defaultdict
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Form, Query, Request, Response
from pydantic import BaseModel, Field

from reidloop_api.dashboard.pages.galleries import camera_choices
from reidloop_api.dashboard.rendering import render
from reidloop_api.dashboard.routing import ROWS, PageRoute, go_to
from reidloop_api.dependencies import ContextDep, ItemId
from reidloop_api.guard import EventDep, needs
from reidloop_api.routes import people as routes
from reidloop_services.access import roles
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import LARGEST_INTEGER
from reidloop_services.core.errors import InvalidError
from reidloop_services.core.names import Moment
from reidloop_services.core.paging import Paging
from reidloop_services.galleries.search import Filters
from reidloop_services.people.schemas import MAX_MERGED, MAX_SPLIT, Id, Merge, Split, Timeline
from reidloop_services.people.service import get_timeline, list_people, preview_merge

router = APIRouter(prefix="/ui/galleries/{name}/people", tags=["galleries"], route_class=PageRoute)
SIGHTINGS = 100
THINNEST = 0.8  # percent of the timeline, so that a moment can be seen


class Asked(BaseModel):
    person_id: str | None = None
    camera: list[str] = []
    captured_after: Moment | None = None
    captured_before: Moment | None = None
    item_id: Id | None = None
    cursor: str | None = None


class Ticked(BaseModel):
    people: list[Id] = Field([], max_length=MAX_MERGED)
    item_ids: list[Id] = Field([], max_length=MAX_SPLIT)


@router.get("")
@needs(roles.READ_PEOPLE)
def people(request: Request, context: ContextDep, name: str) -> Response:
    return _listed(request, "people.html", context, name, Asked(), **camera_choices(context, name))


@router.post("/find")
@needs(roles.READ_PEOPLE)
def find_people(
    request: Request, context: ContextDep, name: str, asked: Annotated[Asked, Form()]
) -> Response:
    return _listed(request, "people_list.html", context, name, asked)


@router.post("/merge/ask")
@needs(roles.READ_PEOPLE)
def ask_about_merge(
    request: Request, context: ContextDep, name: str, ticked: Annotated[Ticked, Form()]
) -> Response:
    preview = preview_merge(context, name, ticked.people)
    _require_several([one.id for one in preview.people])
    return render(request, "ask_merge.html", name=name, preview=preview)


@router.post("/merge")
@needs(roles.MERGE_PEOPLE)
def merge(context: ContextDep, event: EventDep, name: str, ticked: Annotated[Ticked, Form()]) -> Response:
    """The first keeps their number."""
    _require_several(ticked.people)
    first, *others = ticked.people
    return _go_to_person(name, routes.merge_people(context, event, name, first, Merge(people=others)).id)


@router.post("/regroup")
@needs(roles.REGROUP_PEOPLE)
def regroup(context: ContextDep, name: str) -> Response:
    routes.regroup_people(context, name)
    return go_to(f"/ui/galleries/{quote(name, safe='')}/people")


@router.get("/{person}")
@needs(roles.READ_PEOPLE)
def timeline(
    request: Request,
    context: ContextDep,
    name: str,
    person: ItemId,
    offset: Annotated[int, Query(ge=0, le=LARGEST_INTEGER)] = 0,
) -> Response:
    found = get_timeline(context, name, person, Filters(), offset, SIGHTINGS)
    cursors = {"previous": max(0, offset - SIGHTINGS) if offset else None, "next": found.next_offset}
    page = {"items": found.sightings, **cursors}
    return render(request, "person.html", name=name, person=found, lanes=_lanes(found), page=page)


@router.post("/{person}/split")
@needs(roles.SPLIT_PERSON)
def split(
    context: ContextDep, event: EventDep, name: str, person: ItemId, ticked: Annotated[Ticked, Form()]
) -> Response:
    if not ticked.item_ids:
        raise InvalidError("invalid_request", "Tick the sightings that show someone else.")
    return _go_to_person(
        name, routes.split_person(context, event, name, person, Split(item_ids=ticked.item_ids)).id
    )


def _require_several(people: list[int]) -> None:
    if len(set(people)) < 2:
        raise InvalidError("invalid_request", "Choose at least two people to merge.")


def _listed(
    request: Request, template: str, context: Context, name: str, asked: Asked, **more: object
) -> Response:
    filters = Filters(asked.person_id, asked.camera, asked.captured_after, asked.captured_before)
    page = list_people(context, name, filters, Paging(ROWS, asked.cursor), asked.item_id)
    return render(request, template, name=name, page=page, asked=asked, **more)


def _lanes(person: Timeline) -> dict[str | None, list[tuple[float, float]]]:
    """By camera, where each sighting starts and how wide it is, in percent of the person's whole time."""
    if person.first_seen is None or person.last_seen is None:
        return {}
    scale = (100 - THINNEST) / ((person.last_seen - person.first_seen).total_seconds() or 1)
    lanes = defaultdict(list)
    for one in person.sightings:
        if (began := one.captured_at) is None:
            continue
        start, length = began - person.first_seen, (one.captured_until or began) - began
        lanes[one.camera].append((scale * start.total_seconds(), THINNEST + scale * length.total_seconds()))
    return lanes


def _go_to_person(name: str, person: int) -> Response:
    return go_to(f"/ui/galleries/{quote(name, safe='')}/people/{person}")
