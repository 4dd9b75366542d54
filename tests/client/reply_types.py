"""Where the client's reply types differ from an OpenAPI document, each as the change that mends it."""

from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool, "null": NoneType}
# Elsewhere a type has its schema's name, without "View".
RENAMED = {"AuditView": "AuditEntry", "GateDecision": "Gate", "MemoryPrivacy": "Privacy"}
# The client's methods give what is inside these, and inside pages.
ENVELOPES = {"AcceptedDomain", "AcceptedJob", "Enrolled", "EnrolledVectors", "Relabelled", "SignInLink"}


class Comparison:
    def __init__(self, document, types):
        self.schemas, self.types = document["components"]["schemas"], types
        self.faults, self.compared = set(), set()
        for path, operations in document["paths"].items():
            for operation in operations.values() if path.startswith("/v1") else ():
                for status, reply in operation["responses"].items():
                    if status.startswith("2") and "application/json" in reply.get("content", {}):
                        self._reply(reply["content"]["application/json"]["schema"])
        unused = {name for name, one in types.items() if is_typeddict(one) and one not in self.compared}
        self.faults |= {f"Remove the class {name}, which is in no reply." for name in unused}

    def _reply(self, schema):
        for inner in schema.get("anyOf", [schema["items"]] if "items" in schema else []):
            self._reply(inner)
        if not (name := _name(schema)):
            return
        fields = self.schemas[name].get("properties", {})
        if name in ENVELOPES or "next" in fields:
            for inner in fields.values():
                self._reply(inner)
        elif own := self.types.get(_class_name(name)):
            self._fields(own, self.schemas[name])
        else:
            self._written(schema)

    def _fields(self, own, schema):
        self.compared.add(own)
        hints, name = get_type_hints(own), own.__name__
        for field in hints.keys() - schema["properties"].keys():
            self.faults.add(f"Remove `{field}` from {name}.")
        for field, inner in schema["properties"].items():
            if field not in hints:
                self.faults.add(f"Add `{field}: {self._written(inner)}` to {name}.")
            elif not self._fits(hints[field], inner):
                self.faults.add(f"Write `{field}: {self._written(inner)}` in {name}.")
            # The reverse is no fault: the document calls a field with a default optional, yet it is sent.
            elif field in own.__optional_keys__ and field in schema.get("required", ()):
                self.faults.add(f"Make `{field}` required in {name}.")

    def _fits(self, hint, schema):
        schema = self.schemas.get(_name(schema), schema)
        origin, arguments = get_origin(hint), get_args(hint)
        if (choices := _choices(schema)) is not None:
            literals = arguments if origin in (Union, UnionType) else [hint]
            return all(get_origin(one) is Literal for one in literals) and set(choices) == {
                choice for one in literals for choice in get_args(one)
            }
        if options := schema.get("anyOf"):
            hints = arguments if origin in (Union, UnionType) else [hint]
            fits = [[self._fits(one, option) for option in options] for one in hints]
            return all(map(any, fits)) and all(map(any, zip(*fits, strict=True)))
        if schema.get("type") == "array":
            items = schema.get("prefixItems") or [schema.get("items", {})]
            return origin is list and all(self._fits(arguments[0], one) for one in items)
        if schema.get("type") != "object":
            return hint is SCALARS.get(schema.get("type"), Any)
        if is_typeddict(hint) and "properties" in schema:
            self._fields(hint, schema)
            return True
        values = [*schema.get("properties", {}).values()] or [_values(schema)]
        return origin is dict and (
            arguments[1] is Any or all(self._fits(arguments[1], one) for one in values)
        )

    def _written(self, schema):
        """As a hint. A class that it needs, and that the client lacks, is a fault of its own."""
        name = _name(schema)
        schema = self.schemas.get(name, schema)
        if (choices := _choices(schema)) is not None:
            return f"Literal[{', '.join(map(repr, choices))}]"
        if "properties" in schema:
            if (own := _class_name(name)) not in self.types:
                fields = "; ".join(
                    f"{key}: {self._written(one)}" for key, one in schema["properties"].items()
                )
                self.faults.add(f"Add `class {own}(TypedDict): {fields}`.")
            return own
        if "anyOf" in schema:
            return " | ".join(map(self._written, schema["anyOf"]))
        if schema.get("type") == "array":
            return f"list[{self._written(schema.get('prefixItems', [schema.get('items', {})])[0])}]"
        if schema.get("type") == "object":
            return f"dict[str, {self._written(_values(schema))}]"
        return SCALARS.get(schema.get("type"), Any).__name__.removesuffix("Type")


def _name(schema):
    return schema.get("$ref", "").rpartition("/")[2]


def _class_name(name):
    return RENAMED.get(name, name.removesuffix("View"))


def _choices(schema):
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _values(schema):
    values = schema.get("additionalProperties")
    return values if isinstance(values, dict) else {}
