from typing import Annotated

from fastapi import APIRouter, Query, Response

from reidloop_api.dependencies import ContextDep, ItemId, PagingDep, accepted
from reidloop_api.guard import EventDep, needs
from reidloop_api.routing import BoundedRoute
from reidloop_services.access import roles
from reidloop_services.core.db.base import LARGEST_ID, LARGEST_INTEGER
from reidloop_services.core.names import MAX_NAME_LENGTH, Moment
from reidloop_services.galleries.search import Filters
from reidloop_services.jobs.service import AcceptedJob
from reidloop_services.people import service
from reidloop_services.people.schemas import (
    MAX_SIGHTINGS,
    Merge,
    PeoplePage,
    PersonView,
    Regrouping,
    Split,
    Timeline,
)
from reidloop_services.privacy import erasure
from reidloop_services.privacy.schemas import ErasureRequest

router = APIRouter(prefix="/galleries/{name}/people", tags=["galleries"], route_class=BoundedRoute)
AnyOf = Annotated[list[str] | None, Query(description="Repeat it for any of several")]
Edge = Annotated[Moment | None, Query(description="A track counts if any part of it lies in the range")]


@router.get("")
@needs(roles.READ_PEOPLE)
def list_people(
    context: ContextDep,
    name: str,
    paging: PagingDep,
    captured_after: Edge = None,
    captured_before: Edge = None,
    camera: AnyOf = None,
    person_id: AnyOf = None,
    item_id: Annotated[int | None, Query(ge=1, le=LARGEST_ID, description="Whom this item shows")] = None,
) -> PeoplePage:
    """The model-labelled people who have a sighting that fits the filters, and their count."""
    filters = Filters(person_id, camera, captured_after, captured_before)
    return service.list_people(context, name, filters, paging, item_id)


@router.post("/regroup", status_code=202)
@needs(roles.REGROUP_PEOPLE)
def regroup_people(context: ContextDep, name: str) -> Regrouping:
    """Group the `outdated` items again, with the gallery's version. Merges, splits and person ids stay."""
    return service.regroup_people(context, name)


@router.get("/{person}")
@needs(roles.READ_PEOPLE)
def get_person(
    context: ContextDep,
    name: str,
    person: ItemId,
    captured_after: Edge = None,
    captured_before: Edge = None,
    offset: Annotated[int, Query(ge=0, le=LARGEST_INTEGER)] = 0,
    limit: Annotated[int, Query(ge=1, le=MAX_SIGHTINGS)] = MAX_SIGHTINGS,
) -> Timeline:
    """One person's timeline of cameras and times. The id of someone merged into them leads here too."""
    filters = Filters(None, None, captured_after, captured_before)
    return service.get_timeline(context, name, person, filters, offset, limit)


@router.post("/{person}/merge")
@needs(roles.MERGE_PEOPLE)
def merge_people(context: ContextDep, event: EventDep, name: str, person: ItemId, body: Merge) -> PersonView:
    """Say that other people are this person too. Later grouping keeps them together."""
    event.target = f"{person} with {','.join(map(str, body.people))}"[:MAX_NAME_LENGTH]
    return service.merge_people(context, name, person, body.people)


@router.post("/{person}/split", status_code=201)
@needs(roles.SPLIT_PERSON)
def split_person(context: ContextDep, event: EventDep, name: str, person: ItemId, body: Split) -> PersonView:
    """Make a new person of some of this one's items. Later grouping keeps the two apart."""
    new = service.split_person(context, name, person, body.item_ids)
    event.target = f"{person} into {new.id}"
    return new


@router.delete("/{person}", status_code=202)
@needs(roles.ERASE)
def erase_person(
    context: ContextDep, event: EventDep, name: str, person: ItemId, response: Response
) -> AcceptedJob:
    """An erasure of all the person's items. The job's result is the receipt."""
    request = ErasureRequest.model_construct(gallery=name, grouped_people=[person])  # 0 is a 404 too
    return accepted(erasure.erase(context, request, event), response)
