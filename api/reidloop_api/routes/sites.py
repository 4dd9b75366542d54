"""The routes of sites, which the API calls domains."""

from importlib import metadata
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import HTMLResponse

from reidloop_api.dependencies import ContextDep, Number, PagingDep, accepted
from reidloop_api.guard import CallerDep, EventDep, log_ids_of_sites, needs
from reidloop_api.routing import BoundedRoute
from reidloop_api.uploads import ARCHIVE_BODY, Archive
from reidloop_services.access import roles
from reidloop_services.access.audit_log import Event
from reidloop_services.core.db.base import LARGEST_INTEGER
from reidloop_services.core.paging import Page
from reidloop_services.jobs.idempotency import caller_key
from reidloop_services.jobs.service import AcceptedJob
from reidloop_services.privacy import erasure
from reidloop_services.privacy.inventory import site_report
from reidloop_services.sites.evaluation_sets import set_deadline
from reidloop_services.sites.schemas import (
    AcceptedDomain,
    DomainOptions,
    DomainView,
    MemoryPage,
    NewDomainOptions,
    UpdateOptions,
)
from reidloop_services.updates import submit, views

router = APIRouter(prefix="/domains", tags=["domains"], route_class=BoundedRoute)


async def _idempotency_key(
    caller: CallerDep,
    idempotency_key: Annotated[
        str | None, Header(min_length=1, max_length=255, description="A repeat gives the first request's job")
    ] = None,
) -> str | None:
    return caller_key(caller.key_id, idempotency_key)


RepeatKey = Annotated[str | None, Depends(_idempotency_key)]


def admit_gallery(event: Event, options: UpdateOptions) -> None:
    """To learn from a gallery also takes the right to see its crops, and the log's entry names both."""
    if options.gallery is not None:
        event.caller.require(roles.VIEW_CROP)
        event.caller.require_gallery(options.gallery)
        ends = {"from": options.captured_after, "before": options.captured_before}
        times = [f"{word} {moment.isoformat(timespec='seconds')}" for word, moment in ends.items() if moment]
        event.target = " ".join(["items", *times])
        event.concerns(event.domain, options.gallery)


@router.post("", status_code=202, openapi_extra=ARCHIVE_BODY)
@needs(roles.UPLOAD)
def create_domain(
    context: ContextDep,
    event: EventDep,
    options: Annotated[NewDomainOptions, Query()],
    archive: Archive,
    response: Response,
    key: RepeatKey = None,
) -> AcceptedDomain:
    """Upload a new site or name a gallery, and start the job that learns it."""
    admit_gallery(event, options)
    created = submit.create_domain(context, options, archive, key)
    accepted(created.job, response)
    log_ids_of_sites(event, created.domain)  # a repeat with an idempotency key has the report
    return created


@router.get("")
@needs(roles.READ_DOMAINS)
def list_domains(context: ContextDep, event: EventDep, paging: PagingDep) -> Page[DomainView]:
    """The sites, each with ingest's report on its uploads."""
    page = views.list_domains(context, paging)
    log_ids_of_sites(event, *page.items)
    return page


@router.get("/{name}")
@needs(roles.READ_DOMAINS)
def get_domain(context: ContextDep, event: EventDep, name: str) -> DomainView:
    """One site, with ingest's report on each upload and the images that look mislabelled."""
    site = views.get_domain(context, name)
    log_ids_of_sites(event, site)
    return site


@router.patch("/{name}")
@needs(roles.SET_DOMAIN)
def set_domain(context: ContextDep, event: EventDep, name: str, options: DomainOptions) -> DomainView:
    """Change or remove the deadline of the site's evaluation set.

    A set that is past it is deleted, but not while its upload is retained or a job needs it.
    """
    change_deadline(event, name, options.evaluation_retention_days)
    return get_domain(context, event, name)


def change_deadline(event: Event, name: str, days: float | None) -> None:
    event.target = "no deadline" if days is None else f"deadline {days:g} days"
    set_deadline(event.context, name, days)


@router.delete("/{name}", status_code=202)
@needs(roles.ERASE)
def delete_domain(context: ContextDep, name: str, response: Response) -> AcceptedJob:
    """Delete the site's uploads, evaluation set and memories. Trained weights stay."""
    return accepted(erasure.delete_domain(context, name), response)


@router.post("/{name}/updates", status_code=202, openapi_extra=ARCHIVE_BODY)
@needs(roles.UPLOAD)
def update_domain(
    context: ContextDep,
    event: EventDep,
    name: str,
    options: Annotated[UpdateOptions, Query()],
    archive: Archive,
    response: Response,
    key: RepeatKey = None,
) -> AcceptedJob:
    """Learn new footage of a known site or, with no body, a gallery's crops or its retained upload."""
    admit_gallery(event, options)
    return accepted(submit.update_domain(context, name, options, archive, key), response)


@router.get("/{name}/memory")
@needs(roles.READ_MEMORY)
def list_memory(
    context: ContextDep,
    name: str,
    paging: PagingDep,
    version: Annotated[int | None, Query(ge=0, le=LARGEST_INTEGER)] = None,
) -> MemoryPage:
    """The site's memory in that version; by default in the live one, or else in the newest that has one."""
    return views.list_memory(context, name, paging, version)


@router.get("/{name}/memory/{item}", response_class=Response, responses={200: {"content": {"image/png": {}}}})
@needs(roles.VIEW_IMAGE)
def get_memory_image(context: ContextDep, name: str, item: Number) -> Response:
    """One image of the site's memory."""
    png = views.memory_png(context, name, item)
    return Response(png, media_type="image/png", headers={"Cache-Control": "no-store"})


@router.get("/{name}/privacy-report", response_class=HTMLResponse)
@needs(roles.READ_MEMORY)
def get_privacy_report(
    request: Request,
    context: ContextDep,
    name: str,
    version: Annotated[int | None, Query(ge=0, le=LARGEST_INTEGER)] = None,
) -> HTMLResponse:
    """One self-contained page on what the site's memory reveals, what the site holds, and for how long."""
    template = request.app.state.templates.get_template("saved_report.html")
    page = template.render(report=site_report(context, name, version), release=metadata.version("reidloop"))
    saved_as = f"attachment; filename*=UTF-8''privacy-report-{quote(name, safe='')}.html"
    return HTMLResponse(page, headers={"Content-Disposition": saved_as, "Cache-Control": "no-store"})
