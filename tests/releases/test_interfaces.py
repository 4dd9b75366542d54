"""A program written against an earlier release keeps working."""

import copy
from types import SimpleNamespace
from typing import Annotated

import pytest
import typer
from typer.main import get_command

from tests.releases import interfaces
from tests.releases.promises import breaks


def test_nothing_in_the_snapshots_is_gone_or_narrower():
    stored, current = interfaces.stored(), interfaces.current()
    assert stored.keys() == current.keys()
    assert breaks(interfaces.slots(stored), interfaces.slots(current)) == []


def judge(old, new, fault):
    found = breaks(dict(old), dict(new))
    assert any(fault in one for one in found) if fault else not found, found


@pytest.mark.parametrize(
    ("path", "value", "fault"),
    [
        ("paths|/v1/jobs", None, "GET /v1/jobs: it is gone"),
        ("paths|/v1/jobs|get|parameters", [], "query state: it is gone"),
        ("paths|/v1/new", {"get": {"responses": {}}}, None),
        ("components|schemas|JobView|properties|result", None, "result: it is gone"),
        (
            "components|schemas|JobView|properties|id",
            {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "null",
        ),
        ("components|schemas|JobView|required", [], "may be absent"),
        ("components|schemas|JobView|properties|new", {"type": "string"}, None),
        ("components|schemas|KeyOptions|properties|role|enum", ["admin"], "takes only"),
        ("components|schemas|KeyOptions|properties|role|enum", None, None),
        ("components|schemas|KeyOptions|properties|name|maxLength", 5, "maxLength is 5"),
        ("components|schemas|KeyOptions|required", ["galleries"], "required now"),
        ("components|schemas|KeyOptions|required", [], None),
        ("components|schemas|PruneRequest|properties|keep|minimum", 1, "minimum is 1"),
        ("components|schemas|PruneRequest|properties|keep|minimum", -1, None),
        ("components|schemas|PruneRequest|properties|keep|default", 1, "default was 3"),
    ],
)
def test_a_change_to_the_document_is_judged(path, value, fault):
    old = interfaces.stored()["openapi"]
    place = new = copy.deepcopy(old)
    *parents, last = path.split("|")
    for parent in parents:
        place = place[parent]
    if value is None:
        del place[last]
    else:
        place[last] = value
    judge(interfaces.openapi_slots(old), interfaces.openapi_slots(new), fault)


def test_a_change_to_a_signature_is_judged():
    def old(self, name: str, k: int | None = None): ...
    def wider(self, name: str | bytes = "", k: int | None = None, new: int = 0): ...
    def renamed(self, title: str, k: int | None = None): ...
    def moved(self, name: str, new: int = 0, k: int | None = None): ...
    def narrower(self, name: str, k: int = 0): ...
    def demanding(self, name: str, k: int | None = None, *, new: int): ...

    def slots(method):
        return interfaces.client_slots(SimpleNamespace(__all__=["C"], C=type("C", (), {"call": method})))

    faults = {wider: None, renamed: "gone", moved: "position", narrower: "takes only", demanding: "required"}
    for new, fault in faults.items():
        judge(slots(old), slots(new), fault)


def test_a_change_to_a_flag_is_judged():
    def old(name: str, k: Annotated[int, typer.Option("-k", "--k")] = 1): ...
    def wider(title: str, k: Annotated[int, typer.Option("-k", "--k", "--top")] = 1, new: bool = False): ...
    def repeated(name: list[str], k: Annotated[int, typer.Option("-k", "--k")] = 1): ...
    def unspelt(name: str, k: int = 1): ...
    def narrower(name: str, k: Annotated[int, typer.Option("-k", "--k", max=5)] = 1): ...
    def demanding(name: str, new: str, k: Annotated[int, typer.Option("-k", "--k")] = 1): ...

    def slots(function):
        app = typer.Typer()
        app.command()(function)
        return interfaces.command_slots(get_command(app), "command")

    for new, fault in {
        wider: None,
        repeated: None,
        unspelt: "-k: it is gone",
        narrower: "maximum",
        demanding: "required",
    }.items():
        judge(slots(old), slots(new), fault)
