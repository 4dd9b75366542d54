from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from reidloop_api.dashboard.cookies import SessionsDep, drop_session, session_secret
from reidloop_api.dashboard.rendering import render
from reidloop_api.dashboard.routing import DownloadRoute, PageRoute, RowsDep, go_to
from reidloop_api.dependencies import ContextDep, Number
from reidloop_api.guard import EventDep, needs
from reidloop_api.routes.access import Filters, export_audit
from reidloop_services.access import roles
from reidloop_services.access.audit_log import list_audit
from reidloop_services.access.keys import create_key, list_keys, revoke_key
from reidloop_services.access.schemas import KeyOptions
from reidloop_services.core.errors import InvalidError
from reidloop_services.galleries.service import missing_galleries

router = APIRouter(prefix="/ui", route_class=PageRoute)
router.add_api_route("/audit/export", export_audit, route_class_override=DownloadRoute)


class KeyForm(KeyOptions):
    for_later_galleries: bool = False


@router.get("/audit")
@needs(roles.READ_AUDIT)
def audit(request: Request, context: ContextDep, rows: RowsDep, filters: Filters) -> Response:
    names = sorted({action.name for action in vars(roles).values() if isinstance(action, roles.Action)})
    return render(
        request, "audit.html", page=list_audit(context, rows, filters), filters=filters, names=names
    )


@router.get("/keys")
@needs(roles.READ_KEYS)
def keys(request: Request, context: ContextDep, rows: RowsDep) -> Response:
    page = list_keys(context, rows)
    missing = missing_galleries(context, {name for key in page.items for name in key.galleries or ()})
    return render(request, "keys.html", page=page, missing=missing)


@router.post("/keys")
@needs(roles.CREATE_KEY)
def create(
    request: Request, context: ContextDep, event: EventDep, options: Annotated[KeyForm, Form()]
) -> Response:
    if (missing := missing_galleries(context, options.galleries or ())) and not options.for_later_galleries:
        detail = (
            f"There is no gallery {missing[0][:100]!r}. Check the spelling, or tick the box below the names."
        )
        raise InvalidError("gallery_not_found", detail)
    key = create_key(context, options)
    event.target = str(key.id)
    return render(request, "new_key.html", key=key)


@router.post("/keys/{key_id}/revoke")
@needs(roles.REVOKE_KEY)
def revoke(context: ContextDep, key_id: Number) -> Response:
    revoke_key(context, key_id)
    return go_to("/ui/keys")


@router.post("/sign-out")
@needs(roles.SIGN_OUT)
def sign_out(request: Request, sessions: SessionsDep) -> Response:
    sessions.sign_out(session_secret(request))
    response = go_to("/ui/sign-in")
    drop_session(request, response)
    return response
