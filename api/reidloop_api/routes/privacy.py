from typing import Annotated

from fastapi import APIRouter, Form, Response, UploadFile

from reidloop_api.dependencies import ContextDep, FinderDep, PagingDep, SearcherDep, accepted
from reidloop_api.guard import CallerDep, EventDep, needs
from reidloop_api.routing import BoundedRoute
from reidloop_api.uploads import Boxes, read_crops
from reidloop_services.access import roles
from reidloop_services.access.audit_log import Subject
from reidloop_services.core.errors import InvalidError
from reidloop_services.core.paging import Page
from reidloop_services.galleries.search import MAX_K
from reidloop_services.jobs.service import AcceptedJob
from reidloop_services.models.schemas import Framing
from reidloop_services.ops.backups.erasures import Restrictions, read_restrictions
from reidloop_services.privacy import erasure, find_by_photo, inventory
from reidloop_services.privacy.schemas import Candidates, ErasurePreview, ErasureRequest, ErasureView, Holding

router = APIRouter(tags=["privacy"], route_class=BoundedRoute)


@router.post("/erasures", status_code=202)
@needs(roles.ERASE)
def erase(context: ContextDep, event: EventDep, request: ErasureRequest, response: Response) -> AcceptedJob:
    """Remove people, tracks or items from a domain or a gallery. The job's result is the receipt."""
    event.concerns(request.domain, request.gallery)
    return accepted(erasure.erase(context, request, event), response)


@router.post("/erasures/preview")
@needs(roles.ERASE.previewed())
def preview_erasure(context: ContextDep, event: EventDep, request: ErasureRequest) -> ErasurePreview:
    """What that erasure would remove, and which of its ids are unknown. It changes nothing."""
    event.concerns(request.domain, request.gallery)
    preview = erasure.preview_erasure(context, request)
    event.log_ids_shown(Subject(request.domain, request.gallery))  # it tells whether someone is held
    return preview


@router.get("/erasures")
@needs(roles.READ_ERASURES)
def list_erasures(context: ContextDep, caller: CallerDep, paging: PagingDep) -> Page[ErasureView]:
    """The erasures, newest first, with the deletions of whole sites and galleries. Admins get digests."""
    return erasure.list_erasures(context, paging, caller)


@router.get("/erasures/restrictions")
@needs(roles.READ_ERASURES._replace(for_limited_keys=False))
def get_restrictions(context: ContextDep) -> Restrictions:
    """What a restore needs beside the erasures: revoked keys, galleries' options and the last ids."""
    return read_restrictions(context)


@router.post("/erasures/candidates")
@needs(roles.FIND_CANDIDATES)
def find_candidates(
    searcher: SearcherDep,
    finder: FinderDep,
    event: EventDep,
    image: list[UploadFile],
    domain: Annotated[str | None, Form()] = None,
    gallery: Annotated[str | None, Form()] = None,
    k: Annotated[int, Form(ge=1, le=MAX_K)] = 10,
    pictures: Annotated[bool, Form()] = False,
    box: Boxes = None,
) -> Candidates:
    """Whom a photo may show. It erases nothing, and the photo is not kept."""
    event.concerns(domain, gallery)
    if (domain is None) == (gallery is None):
        raise InvalidError("invalid_request", "Name either a domain or a gallery, as a field of the form.")
    crops = read_crops(finder, image, box)
    if domain is None:
        found = find_by_photo.in_gallery(searcher, gallery or "", crops, k)
    else:
        found = find_by_photo.in_domain(searcher.models, domain, crops, k, pictures)
    return found.model_copy(update=Framing.of(crops))


@router.get("/inventory")
@needs(roles.READ_INVENTORY)
def get_inventory(context: ContextDep, _: PagingDep) -> Page[Holding]:
    """Each kind of personal data: how much is held, why, and until when. It is always one page."""
    return inventory.take_inventory(context)
