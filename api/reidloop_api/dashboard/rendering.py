"""Filling templates. Whatever they print is escaped."""

import hashlib
import hmac
from functools import cache, partial
from pathlib import Path
from time import time
from urllib.parse import unquote, urlencode

from fastapi import Depends, Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from reidloop_api.dashboard import formats
from reidloop_api.dashboard.cookies import csrf_token, session_secret
from reidloop_api.dashboard.scores import measure
from reidloop_api.guard import EventDep
from reidloop_engine.data.layouts import LAYOUTS
from reidloop_engine.recipes.named import RECIPES
from reidloop_services.access import roles
from reidloop_services.access.roles import Effect
from reidloop_services.sites.schemas import Reading

VALID_SECONDS = 600
ASSETS, STATIC = Path(__file__).with_name("static"), "/ui/static"


# A page's images are named in the page's own entry of the audit log, and get none of their own. The page
# signs each address. An image that is fetched without that, later or in another session, is logged.


def shown(request: Request, address: str, number: int | None = None) -> str:
    """The address, signed. The log knows the image by that number, or else by the last one in its path."""
    event, (path, _, query) = request.state.event, address.partition("?")
    assert event.action.effect is Effect.DISCLOSES, "a page that shows images must enter the audit log"
    event.images.append(number or int(next(filter(str.isdecimal, reversed(path.split("/"))))))
    signature = _signed(request, unquote(path), int(time()) + VALID_SECONDS)
    return f"{address}{'&' if query else '?'}shown={signature}"


async def _skip_entry_if_signed(request: Request, event: EventDep, shown: str = "") -> None:
    until = shown.partition("-")[0]
    if until.isdecimal() and len(until) < 20 and int(until) > time():
        expected = _signed(request, request.scope["path"], int(until))
        if hmac.compare_digest(shown.encode(), expected.encode()):
            event.action = event.action.previewed()


LOGGED_WITH_ITS_PAGE = [Depends(_skip_entry_if_signed)]


def _signed(request: Request, path: str, until: int) -> str:
    message = f"image {until} {session_secret(request)} {path}".encode()
    return f"{until}-{hmac.digest(request.app.state.signing_key, message, 'sha256').hex()[:32]}"


@cache
def assets_address() -> str:
    files = sorted(path for path in ASSETS.rglob("*") if path.is_file())
    return f"{STATIC}/{hashlib.sha256(b''.join(map(Path.read_bytes, files))).hexdigest()[:12]}"


def make_templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader([ASSETS.with_name("templates"), ASSETS / "vendor"]),  # the icons are inlined
        autoescape=True,
        auto_reload=False,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(formats.FILTERS, measure=measure)
    templates.globals.update(actions=roles, layouts=LAYOUTS, recipes=[recipe.name for recipe in RECIPES])
    templates.globals.update(reading_options=Reading.model_fields, assets=assets_address())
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
