"""Adding the dashboard, its assets and the API's reference to the application."""

from fastapi import FastAPI, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from reidloop_api.dashboard.pages import (
    access,
    galleries,
    jobs,
    links,
    lost,
    models,
    overview,
    people,
    privacy,
    search,
    sign_in,
    sites,
    uploads,
    webhooks,
)
from reidloop_api.dashboard.rendering import ASSETS, STATIC, assets_address, make_templates
from reidloop_services.access.sessions import Sessions
from reidloop_services.updates.style_preview import Restyler

PAGES = (
    sign_in,
    overview,
    sites,
    links,
    uploads,
    jobs,
    models,
    search,
    galleries,
    people,
    privacy,
    access,
    webhooks,
    lost,
)


class Assets(StaticFiles):
    """An address begins with a digest of all the files, so browsers keep them until one changes."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        digest, _, name = path.partition("/")
        response = await super().get_response(name, scope)
        # During an upgrade, another release's page may ask this process.
        is_ours = f"{STATIC}/{digest}" == assets_address()
        response.headers["Cache-Control"] = "max-age=31536000, immutable" if is_ours else "no-store"
        return response


def add_dashboard(app: FastAPI, admin_key: str) -> None:
    app.state.sessions = Sessions(app.state.context, admin_key)
    app.state.signing_key = admin_key.encode()
    app.state.restyler = Restyler(app.state.context)
    app.state.templates = make_templates()
    app.mount(STATIC, Assets(directory=ASSETS))
    app.add_api_route("/docs", _api_reference, include_in_schema=False)
    for page in PAGES:
        app.include_router(page.router, include_in_schema=False)


async def _api_reference() -> Response:
    assets = assets_address()
    return get_swagger_ui_html(
        openapi_url="/openapi.json",
        title="reidloop API",
        swagger_js_url=f"{assets}/vendor/swagger-ui/swagger-ui-bundle.js",
        swagger_css_url=f"{assets}/vendor/swagger-ui/swagger-ui.css",
        swagger_favicon_url=f"{assets}/logo.svg",
    )
