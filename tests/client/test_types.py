"""The client's reply types are those of the service's OpenAPI document."""

import copy
from typing import NotRequired, TypedDict, get_type_hints

import pytest

from reidloop import types
from reidloop_api.app import create_app
from tests.client.reply_types import Comparison
from tests.support.deployment import KEY, open_context


@pytest.fixture(scope="module")
def document(tmp_path_factory):
    context = open_context({"REIDLOOP_HOME": str(tmp_path_factory.mktemp("home"))})
    return create_app(context, KEY, lambda: None).openapi()


def test_each_reply_has_a_type_with_the_same_fields(document):
    faults = sorted(Comparison(document, vars(types)).faults)
    assert not faults, "\n".join(["In client/reidloop/types.py:", *faults])


@pytest.mark.parametrize(
    ("field", "schema", "advice"),
    [
        ("new", {"type": "array", "items": {"type": "number"}}, "Add `new: list[float]` to Stage."),
        ("name", {"anyOf": [{"type": "string"}, {"type": "null"}]}, "Write `name: str | None` in Stage."),
        ("eta_seconds", {"type": "number"}, "Write `eta_seconds: float` in Stage."),
        ("attempt", {"type": "number"}, "Write `attempt: float` in Stage."),
        ("state", {"enum": ["queued"]}, "Write `state: Literal['queued']` in Stage."),
        (
            "new",
            {"$ref": "#/components/schemas/Part"},
            "Add `class Part(TypedDict): size: int; sha256: str`.",
        ),
        ("name", None, "Remove `name` from Stage."),
    ],
)
def test_a_difference_is_told_as_the_change_to_make(document, field, schema, advice):
    changed = copy.deepcopy(document)
    fields = changed["components"]["schemas"]["StageView"]["properties"]
    fields[field] = schema
    if schema is None:
        del fields[field]
    assert advice in Comparison(changed, vars(types)).faults


def test_a_field_that_is_always_sent_is_required(document):
    lax = TypedDict("Job", get_type_hints(types.Job) | {"id": NotRequired[str]})
    assert "Make `id` required in Job." in Comparison(document, vars(types) | {"Job": lax}).faults
