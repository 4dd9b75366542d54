"""Filling templates. Whatever they print is escaped."""

from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from reidloop_api.dashboard import formats
from reidloop_api.dashboard.cookies import csrf_token
from reidloop_api.dashboard.images import shown
from reidloop_api.dashboard.scores import measure
from reidloop_api.dashboard.stages import joined
from reidloop_engine.data.layouts import LAYOUTS
from reidloop_engine.recipes.named import RECIPES
from reidloop_services.access import roles


def make_templates() -> Environment:
    here = Path(__file__).parent
    templates = Environment(
        loader=FileSystemLoader([here / "templates", here / "static" / "vendor"]),  # the icons are inlined
        autoescape=True,
        auto_reload=False,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(formats.FILTERS, joined=joined, measure=measure)
    templates.globals.update(actions=roles, layouts=LAYOUTS, recipes=[recipe.name for recipe in RECIPES])
    return templates


def render(request: Request, template: str, status: int = 200, /, **values: object) -> HTMLResponse:
    def with_query(**changes: object) -> str:
        """This page's address, with these parameters set, or dropped where they are None."""
        query = {**request.query_params, **changes}
        return f"?{urlencode({name: value for name, value in query.items() if value is not None})}"

    caller = getattr(request.state, "caller", None)
    page = request.app.state.templates.get_template(template).render(
        me=caller,
        may=caller.may if caller else lambda action: False,
        csrf_token=csrf_token(request),
        address=own_address(request),
        query=request.query_params,
        with_query=with_query,
        shown=partial(shown, request),
        **values,
    )
    return HTMLResponse(page, status)


def own_address(request: Request) -> str:
    """As it was sent, since `request.url` loses the escapes of a name that holds ? or #."""
    parts = (request.scope["raw_path"], request.scope["query_string"])
    return b"?".join(filter(None, parts)).decode("latin-1")
