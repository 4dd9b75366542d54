from importlib import metadata
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from reidloop_api.bounded import BoundedRoute
from reidloop_api.dependencies import ContextDep
from reidloop_api.guard import needs
from reidloop_services.access import roles
from reidloop_services.core.db.base import LARGEST_INTEGER
from reidloop_services.privacy.inventory import site_report

router = APIRouter(prefix="/domains", tags=["domains"], route_class=BoundedRoute)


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
