"""Reviewing links a pair at a time. The pairs come in their stored order, which the estimate relies on."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from reidloop_api.dashboard.rendering import LOGGED_WITH_ITS_PAGE, render
from reidloop_api.dashboard.routing import PageRoute
from reidloop_api.dependencies import ContextDep, Number
from reidloop_api.guard import needs
from reidloop_api.routes.links import get_link_image
from reidloop_engine.linking.site import Reason
from reidloop_services.access import roles
from reidloop_services.core.paging import BACK, LAST, Paging
from reidloop_services.sites.links import answer_link, linked_uploads, list_links
from reidloop_services.sites.tables import Answer
from reidloop_services.updates.views import last_options

router = APIRouter(prefix="/ui/sites/{name}/links", tags=["domains"], route_class=PageRoute)
router.add_api_route("/{link}/images/{image}", get_link_image, dependencies=LOGGED_WITH_ITS_PAGE)


@router.get("")
@needs(roles.VIEW_IMAGE)
def review(
    request: Request, context: ContextDep, name: str, upload: str | None = None, reason: Reason | None = None
) -> Response:
    """A review stays with its upload, also when later footage has links too."""
    uploads = linked_uploads(context, name)
    upload = upload if upload in uploads else None
    waiting = list_links(context, name, Paging(1), unanswered=True, upload_id=upload, reason=reason)
    link = next(iter(waiting.items), None)
    before = list_links(
        context,
        name,
        Paging(1, f"{BACK}{link.id}" if link else LAST),
        upload_id=waiting.summary.upload_id,
        reason=reason,
    )
    return render(
        request,
        "links.html",
        name=name,
        link=link,
        reason=reason,
        uploads=uploads,
        last=next(iter(before.items), None),
        summary=waiting.summary,
        options=last_options(context, waiting.summary.upload_id) if waiting.summary.upload_id else {},
    )


@router.post("/{link}")
@needs(roles.ANSWER_LINK)
def answer(
    context: ContextDep,
    name: str,
    link: Number,
    answer: Annotated[Answer | None, Form()] = None,
    reason: Reason | None = None,
) -> Response:
    """With no answer, the earlier one is taken back."""
    upload = answer_link(context, name, link, answer).summary.upload_id
    only = f"&reason={reason}" if reason else ""
    return RedirectResponse(f"/ui/sites/{quote(name, safe='')}/links?upload={upload}{only}", 303)
