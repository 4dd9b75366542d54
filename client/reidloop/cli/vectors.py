"""`gallery enrol-vectors`, `export-vectors` and `relabel`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from reidloop.cli.galleries import IdempotencyKey, LastTime, Metadata, parse_metadata, show_items
from reidloop.cli.output import AsJson, emit, say
from reidloop.cli.search import AnyOf, Moment
from reidloop.client import Client
from reidloop.connection import given
from reidloop.errors import ReidloopError
from reidloop.types import NewItem
from reidloop.vectors import Labels, VectorItem

BATCH = 1000


def enrol_vectors(
    name: str,
    path: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="An item in JSON on each line.")],
    model_version: Annotated[
        int | None, typer.Option(help="The version that made them, for lines that name none.")
    ] = None,
    idempotency_key: IdempotencyKey = None,
    as_json: AsJson = False,
) -> None:
    """Add vectors that an exported model computed, or that `export-vectors` wrote."""
    enrolled: list[NewItem] = []
    with Client() as client, _saying_how_far(enrolled):
        for version, run in groupby(_read_items(path, model_version), lambda pair: pair[0]):
            while batch := [item for _, item in islice(run, BATCH)]:
                key = idempotency_key and f"{idempotency_key}/{len(enrolled)}"
                enrolled += client.enrol_vectors(name, batch, model_version=version, idempotency_key=key)
    emit(enrolled, as_json, lambda _: say(f"Enrolled {len(enrolled):,} items."))


def export_vectors(
    name: str,
    out: Annotated[Path, typer.Option(dir_okay=False, help="It gets an item in JSON on each line.")],
    person_id: AnyOf = None,
    camera: AnyOf = None,
    captured_after: Moment = None,
    captured_before: Moment = None,
    as_json: AsJson = False,
) -> None:
    """Save a gallery's items with their vectors. No erasure reaches the file."""
    count = 0
    with Client() as client:
        items = client.vectors(
            name,
            person_id=person_id,
            camera=camera,
            captured_after=captured_after,
            captured_before=captured_before,
        )
        first = [*islice(items, 1)]  # so that a refusal leaves an earlier file as it was
        with out.open("w") as file:
            for item in chain(first, items):
                file.write(f"{json.dumps(item)}\n")
                count += 1
    emit({"path": str(out), "items": count}, as_json, lambda _: say(f"Saved {count:,} items to {out}."))


def relabel(
    name: str,
    item_ids: list[int],
    person_id: str | None = None,
    camera: str | None = None,
    captured_at: Moment = None,
    captured_until: LastTime = None,
    track_id: str | None = None,
    metadata: Metadata = None,
    clear: Annotated[list[str] | None, typer.Option(help="A field to empty, such as person_id.")] = None,
    as_json: AsJson = False,
) -> None:
    """Change the ids, times or metadata of items."""
    labels = given(
        person_id=person_id,
        camera=camera,
        captured_at=captured_at,
        captured_until=captured_until,
        track_id=track_id,
        metadata=parse_metadata(metadata),
    )
    cleared = [field.replace("-", "_") for field in clear or ()]
    if unknown := [field for field in cleared if field not in Labels.__annotations__]:
        raise ReidloopError(
            f"{unknown[0]!r} cannot be cleared. Choose from {', '.join(Labels.__annotations__)}."
        )
    with Client() as client:
        items = client.relabel(name, item_ids, **cast(Labels, dict.fromkeys(cleared) | labels))
    emit(items, as_json, show_items)


@contextmanager
def _saying_how_far(enrolled: list[NewItem]) -> Iterator[None]:
    try:
        yield
    except ReidloopError:
        if enrolled:
            typer.echo(f"The first {len(enrolled):,} items were enrolled; items.0 is the next.", err=True)
        raise


def _read_items(path: Path, model_version: int | None) -> Iterator[tuple[int, VectorItem]]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                item: Any = json.loads(line)
            except ValueError:
                item = None
            if not isinstance(item, dict):
                raise ReidloopError(f"Line {number} of {path} is not a JSON object.")
            item.pop("id", None)  # an export has it
            if (version := item.pop("model_version", model_version)) is None:
                raise ReidloopError(f"Line {number} of {path} has no model_version. Pass --model-version.")
            yield version, cast(VectorItem, item)
