"""The routes page, from the application's routes and the action that each one needs."""

import tempfile
from collections import defaultdict

from fastapi.routing import iter_route_contexts

from reidloop_api.app import create_app
from tests.docs.generated.markdown import code, page, table
from tests.support.deployment import KEY, open_context

INTRODUCTION = """
These are the API's routes, with the [roles](../how-to/control-access.md#roles) that may call each. The API
calls a site a `domain`. [The API page](api.md) has the conventions, and a running service describes every
request and reply in full at `/docs`.
"""
HEADER = ("Route", "What it does", "Parameters and fields", "Roles")


def routes_page():
    with tempfile.TemporaryDirectory() as home:
        app = create_app(open_context({"REIDLOOP_HOME": home}), KEY, lambda: None)
        document = app.openapi()
    actions = {
        (method, route.path_format): getattr(route.endpoint, "action", None)
        for route in iter_route_contexts(app.routes)
        for method in route.methods or ()
    }
    groups = defaultdict(list)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"`{method.upper()} {path}`"
            assert operation.get("description"), f"give {route} a docstring"
            action = actions[method.upper(), path]
            inputs = code(_inputs(operation, document))
            roles = code(action.roles) if action else "No key is needed"
            groups[operation["tags"][0]].append((route, operation["description"], inputs, roles))
    sections = (f"## {tag.capitalize()}\n\n{table(HEADER, rows)}" for tag, rows in groups.items())
    return page("Routes", INTRODUCTION, *sections)


def _inputs(operation, document):
    names = [one["name"] for one in operation.get("parameters", ()) if one["in"] != "path"]
    for content in operation.get("requestBody", {}).get("content", {}).values():
        schema = content.get("schema", {})
        for option in schema.get("anyOf", [schema]):
            name = option.get("$ref", "").rpartition("/")[2]
            names += document["components"]["schemas"].get(name, option).get("properties", ())
    return dict.fromkeys(names)
