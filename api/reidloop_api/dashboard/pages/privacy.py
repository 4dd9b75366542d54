"""A person's id travels in bodies alone, and so stays out of proxies' logs and the browser's history."""

from collections import defaultdict
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Request, Response

from reidloop_api.dashboard.rendering import render
from reidloop_api.dashboard.routing import PageRoute, RowsDep, go_to_job
from reidloop_api.dependencies import ContextDep
from reidloop_api.guard import CallerDep, EventDep, needs
from reidloop_api.routes.privacy import find_candidates, preview_erasure
from reidloop_services.access import roles
from reidloop_services.galleries.search import with_crops
from reidloop_services.privacy import erasure
from reidloop_services.privacy.erasure import list_erasures
from reidloop_services.privacy.inventory import take_inventory
from reidloop_services.privacy.schemas import Candidates, ErasureRequest

router = APIRouter(prefix="/ui", route_class=PageRoute)
Wanted = Annotated[ErasureRequest, Form()]


@router.get("/inventory")
@needs(roles.READ_INVENTORY)
def inventory(request: Request, context: ContextDep) -> Response:
    return render(request, "inventory.html", holdings=take_inventory(context).items)


@router.get("/erasures")
@needs(roles.READ_ERASURES)
def erasures(request: Request, context: ContextDep, caller: CallerDep, rows: RowsDep) -> Response:
    return render(request, "erasures.html", page=list_erasures(context, rows, caller))


@router.post("/erasures/candidates")
@needs(roles.FIND_CANDIDATES)
def candidates(
    request: Request,
    context: ContextDep,
    event: EventDep,
    found: Annotated[Candidates, Depends(find_candidates)],
) -> Response:
    pictured = with_crops(context, [one.item_id for one in found.candidates if one.item_id])
    people = defaultdict(list)  # the items of a grouped person share a tile
    for place, one in enumerate(found.candidates):
        people[one.grouped_person or -place].append(one)
    shown = {"found": found, "people": [*people.values()], "pictured": pictured}
    return render(request, "candidates.html", domain=event.domain, gallery=event.gallery, **shown)


@router.post("/erasures/ask")
@needs(roles.ERASE.previewed())
def ask_about_erasure(request: Request, context: ContextDep, event: EventDep, wanted: Wanted) -> Response:
    return render(request, "ask_erasure.html", wanted=wanted, preview=preview_erasure(context, event, wanted))


@router.post("/erasures")
@needs(roles.ERASE)
def erase(context: ContextDep, event: EventDep, wanted: Wanted) -> Response:
    event.concerns(wanted.domain, wanted.gallery)
    return go_to_job(event, erasure.erase(context, wanted, event))
