from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from reidloop_api.dashboard.cookies import SessionsDep
from reidloop_api.dependencies import ContextDep, Number, PagingDep
from reidloop_api.guard import CallerDep, EventDep, needs
from reidloop_api.routing import BoundedRoute
from reidloop_services.access import audit_log, keys, roles
from reidloop_services.access.schemas import AuditFilters, AuditView, KeyOptions, KeyView, NewKey, SignInLink
from reidloop_services.core.paging import Page
from reidloop_services.galleries.service import missing_galleries

router = APIRouter(tags=["access"], route_class=BoundedRoute)
Filters = Annotated[AuditFilters, Query()]


@router.post("/keys", status_code=201)
@needs(roles.CREATE_KEY)
def create_key(context: ContextDep, event: EventDep, options: KeyOptions, response: Response) -> NewKey:
    """Create an API key. The reply is the only place where the key is ever shown."""
    missing = missing_galleries(context, options.galleries or ())
    key = keys.create_key(context, options).model_copy(update={"missing_galleries": missing})
    event.target, response.headers["Cache-Control"] = str(key.id), "no-store"
    return key


@router.get("/keys")
@needs(roles.READ_KEYS)
def list_keys(context: ContextDep, paging: PagingDep) -> Page[KeyView]:
    """The API keys, without their secrets."""
    return keys.list_keys(context, paging)


@router.delete("/keys/{key_id}")
@needs(roles.REVOKE_KEY)
def revoke_key(context: ContextDep, key_id: Number) -> KeyView:
    """End the key, from the next request on."""
    return keys.revoke_key(context, key_id)


@router.post("/sign-in-links", status_code=201)
@needs(roles.CREATE_LINK)
def create_sign_in_link(
    sessions: SessionsDep,
    caller: CallerDep,
    response: Response,
    minutes: Annotated[int, Query(ge=1, le=1440, description="How long it may wait")] = 15,
) -> SignInLink:
    """A link that signs one browser in to the dashboard, with the rights of this key."""
    secret, expires_at = sessions.create_link(caller, minutes)
    response.headers["Cache-Control"] = "no-store"
    return SignInLink(path=f"/ui/sign-in/{secret}", expires_at=expires_at)


@router.get("/audit")
@needs(roles.READ_AUDIT)
def list_audit(context: ContextDep, paging: PagingDep, filters: Filters) -> Page[AuditView]:
    """Who did what, newest first."""
    return audit_log.list_audit(context, paging, filters)


@router.get("/audit/export", response_class=StreamingResponse, responses={200: {"content": {"text/csv": {}}}})
@needs(roles.EXPORT_AUDIT)
def export_audit(context: ContextDep, filters: Filters) -> StreamingResponse:
    """The whole log as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    headers = {"Content-Disposition": 'attachment; filename="reidloop-audit.csv"'}
    return StreamingResponse(audit_log.audit_csv(context, filters), media_type="text/csv", headers=headers)
