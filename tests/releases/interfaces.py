"""Today's public interface, and its snapshots, as the slots of promises.py."""

import inspect
import json
import typing
from pathlib import Path

from typer.main import get_command

import reidloop
from reidloop import types as replies
from reidloop.cli.main import app
from reidloop_services.core.settings import Settings
from tests.client.reply_types import openapi_document
from tests.releases.promises import RULES
from tests.releases.signatures import signature_slots, typed

SNAPSHOTS = Path(__file__).with_name("snapshots")


def current():
    """By the name of its file."""
    settings = Settings.model_json_schema()
    found = {
        "openapi": openapi_document(),
        "client": dict(client_slots(reidloop)) | dict(_reply_slots()),
        "command": dict(command_slots(get_command(app), "reidloop")),
        "settings": dict(_schema_slots("settings", settings, settings, {})),
    }
    return json.loads(json.dumps(found, default=str))


def stored():
    return {path.stem: json.loads(path.read_text()) for path in SNAPSHOTS.glob("*.json")}


def slots(interfaces):
    tables = (dict(openapi_slots(one)) if name == "openapi" else one for name, one in interfaces.items())
    return {name: slot for table in tables for name, slot in table.items()}


def openapi_slots(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield route, {}
            for one in operation.get("parameters", ()):
                own = {"required": one.get("required", False)}
                yield from _schema_slots(f"{route} > {one['in']} {one['name']}", one["schema"], document, own)
            if body := operation.get("requestBody"):
                yield f"{route} > body", {"required": body.get("required", False)}
                for kind, content in body["content"].items():
                    yield from _schema_slots(
                        f"{route} > body > {kind}", content.get("schema", {}), document, {}
                    )
            for status, reply in operation["responses"].items():
                yield f"{route} > {status}", {"output": True}
                for kind, content in reply.get("content", {}).items():
                    name = f"{route} > {status} > {kind}"
                    yield from _schema_slots(name, content.get("schema", {}), document, {"output": True})


def _schema_slots(name, schema, document, own):
    options = [*_alternatives(schema, document)]
    slot = own | {
        rule: one[rule] for one in (*options, schema) for rule in RULES if one.get(rule) is not None
    }
    if all("type" in one for one in options):
        slot["types"] = sorted({one["type"] for one in options})
    values = [one for one in options if one.get("type") != "null"]
    if values and all("enum" in one or "const" in one for one in values):
        slot["choices"] = [choice for one in values for choice in one.get("enum") or [one["const"]]]
    yield name, slot
    direction = {"output": True} if own.get("output") else {}
    for one in options:
        for field, inner in one.get("properties", {}).items():
            required = {"required": field in one.get("required", ())}
            yield from _schema_slots(f"{name} > {field}", inner, document, direction | required)
        for inner in (one.get("items"), one.get("additionalProperties")):
            if isinstance(inner, dict):
                yield from _schema_slots(f"{name} > each", inner, document, direction)


def _alternatives(schema, document):
    if "$ref" in schema:
        target = document
        for part in schema["$ref"].split("/")[1:]:
            target = target[part]
        yield from _alternatives(target, document)
    elif choices := schema.get("anyOf") or schema.get("oneOf"):
        for one in choices:
            yield from _alternatives(one, document)
    else:
        yield schema


def client_slots(package):
    for exported in (getattr(package, name) for name in package.__all__):
        yield exported.__name__, {}
        for base in exported.__mro__[1:]:
            if base.__name__ in package.__all__ or base is Exception:
                yield f"{exported.__name__} > is a {base.__name__}", {}
        for name, method in inspect.getmembers(exported, inspect.isfunction):
            if not name.startswith("_") or name in ("__init__", "__enter__"):
                yield from signature_slots(f"{exported.__name__} > {name}", method)


def _reply_slots():
    for name, reply in inspect.getmembers(replies, typing.is_typeddict):
        yield f"types.{name}", {}
        for field in typing.get_type_hints(reply):  # the document has their types
            yield f"types.{name} > {field}", {"output": True}


def command_slots(command, name):
    yield name, {}
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    for one in command.params:
        hint = one.type_descriptor.annotation
        if typing.get_origin(hint) is list:  # what may repeat may also be given once
            hint = hint | typing.get_args(hint)[0]
        slot = {"required": one.required} | typed(hint)
        facets = {
            "default": one.default,
            "minimum": one.min,
            "maximum": one.max,
            "repeatable": one.multiple or one.nargs == -1 or None,
        }
        slot |= {facet: value for facet, value in facets.items() if value is not None}
        flags = (
            [f"argument {arguments.index(one) + 1}"] if one in arguments else one.opts + one.secondary_opts
        )
        for number, flag in enumerate(flags):  # a second spelling is no second requirement
            yield f"{name} > {flag}", slot | ({"required": False} if number else {})
    for inner, subcommand in getattr(command, "commands", {}).items():
        yield from command_slots(subcommand, f"{name} > {inner}")
