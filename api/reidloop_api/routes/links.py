from fastapi import APIRouter, Response

from reidloop_api.dependencies import ContextDep, Number, PagingDep
from reidloop_api.guard import EventDep, GuardedRoute, needs
from reidloop_engine.linking.site import Reason
from reidloop_services.access import roles
from reidloop_services.access.audit_log import Subject
from reidloop_services.sites import links
from reidloop_services.sites.schemas import AnsweredLink, LinkPage, NewAnswer

router = APIRouter(prefix="/domains/{name}/links", tags=["domains"], route_class=GuardedRoute)


@router.get("")
@needs(roles.READ_DOMAINS)
def list_links(
    context: ContextDep,
    event: EventDep,
    name: str,
    paging: PagingDep,
    unanswered: bool = False,
    reason: Reason | None = None,
) -> LinkPage:
    """The pairs of the site's tracks to review, doubtful ones first, while its upload is retained."""
    page = links.list_links(context, name, paging, unanswered, reason=reason)
    if page.items:  # they name tracks
        event.log_ids_shown(Subject(domain=name))
    return page


@router.put("/{link}/answer")
@needs(roles.ANSWER_LINK)
def answer_link(context: ContextDep, name: str, link: Number, body: NewAnswer) -> AnsweredLink:
    """Confirm or reject a link. The answer binds the next update of the retained upload."""
    return links.answer_link(context, name, link, body.answer)


@router.delete("/{link}/answer")
@needs(roles.ANSWER_LINK)
def withdraw_answer(context: ContextDep, name: str, link: Number) -> AnsweredLink:
    """Take an answer back."""
    return links.answer_link(context, name, link, None)


@router.get(
    "/{link}/images/{image}", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}}
)
@needs(roles.VIEW_IMAGE)
def get_link_image(context: ContextDep, name: str, link: Number, image: Number) -> Response:
    """One crop of a link's tracks."""
    content, media_type = links.link_image(context, name, link, image)
    return Response(content, media_type=media_type, headers={"Cache-Control": "no-store"})
