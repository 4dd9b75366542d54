from fastapi import APIRouter, Response

from reidloop_api.dependencies import ContextDep, Number, PagingDep
from reidloop_api.guard import CallerDep, EventDep, needs
from reidloop_api.routing import BoundedRoute
from reidloop_api.uploads import RAW_BODY, RawBody
from reidloop_services.access import roles
from reidloop_services.core.paging import Page
from reidloop_services.uploads import transfers
from reidloop_services.uploads.transfers import NewTransfer, TransferView

router = APIRouter(prefix="/transfers", tags=["transfers"], route_class=BoundedRoute)


@router.post("", responses={201: {"model": TransferView}})
@needs(roles.BEGIN_TRANSFER)
def begin_transfer(
    context: ContextDep, event: EventDep, request: NewTransfer, response: Response
) -> TransferView:
    """Declare an archive's parts. The same request gives the same transfer, with what it still lacks.

    Once all have arrived, call the upload, update or import route with `transfer=ID` and no body.
    """
    event.concerns(request.domain, request.gallery)
    transfer, created = transfers.begin_transfer(context, request)
    response.status_code = 201 if created else 200
    return transfer


@router.get("")
@needs(roles.READ_TRANSFERS)
def list_transfers(context: ContextDep, caller: CallerDep, paging: PagingDep) -> Page[TransferView]:
    """The unfinished transfers."""
    return transfers.list_transfers(context, paging, caller.galleries)


@router.get("/{transfer_id}")
@needs(roles.READ_TRANSFERS)
def get_transfer(context: ContextDep, event: EventDep, transfer_id: str) -> TransferView:
    """One transfer, with the parts that it still lacks."""
    event.concerns(*transfers.destination_of(context, transfer_id))
    return transfers.get_transfer(context, transfer_id)


@router.put("/{transfer_id}/parts/{number}", status_code=204, openapi_extra=RAW_BODY)
@needs(roles.SEND_PART)
def send_part(context: ContextDep, event: EventDep, transfer_id: str, number: Number, body: RawBody) -> None:
    """The part's bytes, which must match its declared size and SHA-256. Sending it twice does no harm."""
    event.concerns(*transfers.destination_of(context, transfer_id))
    transfers.receive_part(context, transfer_id, number, body)


@router.delete("/{transfer_id}")
@needs(roles.ABANDON_TRANSFER)
def abandon_transfer(context: ContextDep, event: EventDep, transfer_id: str) -> TransferView:
    """Give the transfer up, and delete its parts."""
    event.concerns(*transfers.destination_of(context, transfer_id))
    return transfers.abandon_transfer(context, transfer_id)
