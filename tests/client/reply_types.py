"""`make types`: writes the client's reply types from the service's OpenAPI document."""

import json
import subprocess
import tempfile
from pathlib import Path

from datamodel_code_generator import DataModelType, InputFileType, PythonVersion, generate
from ruff import find_ruff_bin

from reidloop_api.app import create_app
from reidloop_services.core.context import Context
from reidloop_services.core.settings import Settings

TYPES = Path(__file__).parents[2] / "client" / "reidloop" / "types.py"
HEADER = '''"""The service's replies, as plain dictionaries, so fields that a newer service adds come through.

`make types` writes this file from the OpenAPI document. Do not edit it.
"""'''
# Elsewhere a type has its schema's name, without "View".
RENAMED = {"AuditView": "AuditEntry", "GateDecision": "Gate", "MemoryPrivacy": "Privacy"}
# The client's methods give what is inside these, and inside pages.
ENVELOPES = {
    "AcceptedDomain",
    "AcceptedJob",
    "CameraList",
    "Detections",
    "Enrolled",
    "EnrolledVectors",
    "Relabelled",
    "SignInLink",
}
# The client's arguments take these fields' choices, so they get names of their own.
CHOICES = {"Answer": ("NewAnswer", "answer"), "Role": ("KeyView", "role"), "State": ("JobView", "state")}
SHAPE = ("type", "enum", "const", "items", "anyOf", "oneOf", "additionalProperties")


def openapi_document():
    """It imports nothing of the client, which may need a type that is yet to be written."""
    with tempfile.TemporaryDirectory() as home:
        context = Context.open(Settings(home=Path(home)), send=lambda queue, stage_id: None)
        return create_app(context, "key", lambda: None).openapi()


def reply_types(document):
    """Returns the text of types.py."""
    schemas = document["components"]["schemas"]
    kept = {name: _shape(schemas[owner]["properties"][field]) for name, (owner, field) in CHOICES.items()}
    for name in sorted(_reached(_replies(document), schemas)):
        if name not in ENVELOPES and "next" not in schemas[name].get("properties", {}):
            assert _type_name(name) not in kept, f"Two replies would be named {_type_name(name)}."
            kept[_type_name(name)] = _shape(schemas[name])
    text = generate(
        json.dumps({"openapi": document["openapi"], "paths": {}, "components": {"schemas": kept}}),
        input_file_type=InputFileType.OpenAPI,
        output_model_type=DataModelType.TypingTypedDict,
        target_python_version=PythonVersion.PY_311,
        use_closed_typed_dict=False,  # Closed types would need typing_extensions.
        custom_file_header=HEADER,
        formatters=[],
    )
    for step in (["check", "--fix-only", "--quiet"], ["format"]):
        command = [find_ruff_bin(), *step, "--stdin-filename", TYPES]
        text = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
    return text


def _replies(document):
    return [
        reply
        for path, operations in document["paths"].items()
        for operation in operations.values()
        for status, reply in operation["responses"].items()
        if path.startswith("/v1") and status.startswith("2")
    ]


def _reached(part, schemas):
    """Returns the names of the schemas that a part of the document refers to, directly or not."""
    if isinstance(part, dict) and "$ref" in part:
        return {_name(part)} | _reached(schemas[_name(part)], schemas)
    inner = part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
    return {name for one in inner for name in _reached(one, schemas)}


def _shape(schema):
    """Returns a schema as the client gets it: plain JSON, in which a field with a default is sent too."""
    if isinstance(schema, list):
        return [*map(_shape, schema)]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return {"$ref": f"#/components/schemas/{_type_name(_name(schema))}"}
    if fields := schema.get("properties"):
        return {
            "type": "object",
            "properties": {k: _shape(v) for k, v in fields.items()},
            "required": [name for name, field in fields.items() if "x-may-be-absent" not in field],
        }
    if "prefixItems" in schema:  # A tuple arrives as a list.
        return {"type": "array", "items": {"anyOf": _shape(schema["prefixItems"])}}
    return {key: _shape(value) for key, value in schema.items() if key in SHAPE}


def _name(reference):
    return reference["$ref"].rpartition("/")[2]


def _type_name(name):
    return RENAMED.get(name, name.removesuffix("View"))


if __name__ == "__main__":
    TYPES.write_text(reply_types(openapi_document()))
