from datetime import timedelta
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Form, Request, Response

from reidloop_api.dashboard.rendering import LOGGED_WITH_ITS_PAGE, render
from reidloop_api.dashboard.routing import DownloadRoute, PageRoute, RowsDep, go_to, go_to_job
from reidloop_api.dashboard.scores import trends
from reidloop_api.dependencies import ContextDep, Number
from reidloop_api.guard import EventDep, log_ids_of_sites, needs
from reidloop_api.routes.sites import change_deadline, get_memory_image, get_privacy_report
from reidloop_services.access import roles
from reidloop_services.core.db.base import now
from reidloop_services.core.errors import InvalidError
from reidloop_services.core.paging import Paging
from reidloop_services.models.service import live_lineage
from reidloop_services.privacy.erasure import delete_domain
from reidloop_services.sites.links import list_links
from reidloop_services.updates.style_preview import style_key_of, style_samples
from reidloop_services.updates.submit import galleries_to_learn_from
from reidloop_services.updates.views import (
    count_memory_images,
    get_domain,
    latest_jobs,
    list_domains,
    list_memory,
    next_recipe,
)

router = APIRouter(prefix="/ui/sites", tags=["domains"], route_class=PageRoute)
router.add_api_route("/{name}/memory/{item}", get_memory_image, dependencies=LOGGED_WITH_ITS_PAGE)
router.add_api_route("/{name}/privacy-report", get_privacy_report, route_class_override=DownloadRoute)
GRID, SAMPLES, JOBS = 36, 6, 5
Days = Annotated[float | None, Form(ge=0, le=36500)]


@router.get("")
@needs(roles.READ_DOMAINS)
def sites(request: Request, context: ContextDep, rows: RowsDep) -> Response:
    by_site = {trend.site: trend for trend in trends(live_lineage(context))}
    return render(
        request,
        "sites.html",
        page=list_domains(context, rows),
        trends=by_site,
        inherited=next_recipe(context),
        learnable=galleries_to_learn_from(context),
    )


@router.get("/{name}")
@needs(roles.READ_DOMAINS)
def site(request: Request, context: ContextDep, event: EventDep, name: str) -> Response:
    shown = get_domain(context, name)
    log_ids_of_sites(event, shown)
    return render(
        request,
        "site.html",
        site=shown,
        trend=next((trend for trend in trends(live_lineage(context)) if trend.site == name), None),
        inherited=next_recipe(context),
        learnable=galleries_to_learn_from(context),
        links=list_links(context, name, Paging(1)).summary,
        jobs=latest_jobs(context, name, JOBS),
        memory_images=count_memory_images(context, name),
    )


@router.get("/{name}/deadline")
@needs(roles.SET_DOMAIN.previewed())
def deadline_form(request: Request, context: ContextDep, name: str) -> Response:
    return render(request, "deadline.html", site=get_domain(context, name))


@router.post("/{name}/deadline/ask")
@needs(roles.SET_DOMAIN.previewed())
def ask_about_deadline(request: Request, context: ContextDep, name: str, days: Days = None) -> Response:
    site, most_days = get_domain(context, name), context.settings.evaluation_retention_days
    arrived = site.evaluation_set_uploaded_at
    is_past = days is not None and arrived is not None and arrived + timedelta(days=days) <= now()
    return render(request, "ask_deadline.html", site=site, days=days, is_past=is_past, most_days=most_days)


@router.post("/{name}/deadline")
@needs(roles.SET_DOMAIN)
def set_deadline(event: EventDep, name: str, days: Days = None) -> Response:
    change_deadline(event, name, days)
    return go_to(f"/ui/sites/{quote(name, safe='')}")


@router.get("/{name}/memory")
@needs(roles.READ_MEMORY)
def memory(request: Request, context: ContextDep, name: str, cursor: str | None = None) -> Response:
    page = list_memory(context, name, Paging(GRID, cursor), None)
    return render(request, "memory.html", name=name, page=page, has_style=style_key_of(context, name))


@router.get("/{name}/style")
@needs(roles.VIEW_IMAGE)
def style(request: Request, context: ContextDep, event: EventDep, name: str) -> Response:
    samples = style_samples(context, name, SAMPLES)
    event.concerns(samples.domain, None)  # whose images they are
    return render(request, "style.html", name=name, samples=samples)


@router.get("/{name}/memory/{item}/restyled", dependencies=LOGGED_WITH_ITS_PAGE)
@needs(roles.VIEW_IMAGE)
def restyled_image(request: Request, name: str, item: Number, like: str) -> Response:
    return Response(request.app.state.restyler.restyled_png(name, item, like), media_type="image/png")


@router.get("/{name}/delete")
@needs(roles.ERASE.previewed())
def ask_about_deletion(request: Request, context: ContextDep, name: str) -> Response:
    site, memory_images = get_domain(context, name), count_memory_images(context, name)
    return render(request, "ask_delete_site.html", site=site, memory_images=memory_images)


@router.post("/{name}/delete")
@needs(roles.ERASE)
def delete_site(
    context: ContextDep, event: EventDep, name: str, confirmation: Annotated[str, Form()] = ""
) -> Response:
    require_confirmation(name, confirmation)
    return go_to_job(event, delete_domain(context, name))


def require_confirmation(name: str, typed: str) -> None:
    if typed != name:
        raise InvalidError("not_confirmed", f"Nothing was deleted. Type the name {name!r} to confirm.")
