"""The `gallery` commands."""

import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Annotated, Any, Unpack, cast

import orjson
import typer

from reidloop.cli.output import AsJson, emit, say, table
from reidloop.cli.progress import Timeout, Wait, conclude, upload_bar
from reidloop.cli.search import AnyOf, Boxes, Images, Moment
from reidloop.cli.uploads import Source, with_flags
from reidloop.cli.views import local_time, mention_box, show_galleries, show_gallery, show_with_moments
from reidloop.client import Client
from reidloop.connection import given
from reidloop.errors import ApiError, ReidloopError
from reidloop.galleries import Labels, VectorItem
from reidloop.types import Camera, Item, ItemDetails, NewItem
from reidloop.uploads import ImportOptions

IdempotencyKey = Annotated[
    str | None, typer.Option(help="Any unique text. A repeat with it adds nothing, for 24 hours.")
]
LastTime = Annotated[
    datetime | None, typer.Option(parser=datetime.fromisoformat, metavar="TIME", help="A track's last time.")
]
Metadata = Annotated[
    str | None, typer.Option(metavar="JSON", help="An object of your own, returned as given.")
]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask.")]

gallery = typer.Typer(help="Create galleries and enrol people.")

BATCH = 1000


@gallery.callback(invoke_without_command=True)
def default(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_galleries(as_json)


@gallery.command("list")
def list_galleries(as_json: AsJson = False) -> None:
    """List the galleries, with the version that searches each."""
    with Client() as client:
        emit(list(client.galleries()), as_json, show_galleries)


@gallery.command()
def show(name: str, as_json: AsJson = False) -> None:
    """Show which versions made a gallery's vectors, and what mapping them costs."""
    with Client() as client:
        emit(client.gallery(name), as_json, show_gallery)


@gallery.command()
def cameras(name: str, as_json: AsJson = False) -> None:
    """Show which cameras have changed, or are new, since the live version learned them."""
    with Client() as client:
        emit(client.cameras(name), as_json, lambda found: show_cameras(client, name, found))


def show_cameras(client: Client, name: str, found: list[Camera]) -> None:
    def cells(one: Camera) -> list[object]:
        state = one["reason"] or ("too little is known" if one["drifted"] is None else "unchanged")
        return [one["camera"], one["items"], None if one["drift"] is None else f"{one['drift']:.2f}", state]

    if not found:
        say("No item of this gallery names a camera.")
        return
    table(["camera", "items", "drift", "state"], map(cells, found))
    if not (starts := [one["since"] for one in found if one["drifted"]]):
        return
    if client.gallery(name)["keep_images"]:
        after = ["--captured-after", min(filter(None, starts))] if all(starts) else []
        flags = shlex.join(["--from-gallery", name, *after])
        say(f"To learn their footage, run `reidloop update SITE {flags}`.")
    else:
        say("The gallery keeps no images. To learn their recent footage, run `reidloop update SITE PATH`.")


@gallery.command()
def create(
    name: str,
    keep_images: Annotated[
        bool | None, typer.Option(help="Keep crops, to embed again with each new version.")
    ] = None,
    retention_days: Annotated[
        float | None, typer.Option(help="Delete items after this long; 0 never.")
    ] = None,
    as_json: AsJson = False,
    centre_cameras: Annotated[
        bool | None, typer.Option(help="Search without each camera's mean vector. On for a new gallery.")
    ] = None,
    group_people: Annotated[
        bool | None, typer.Option(help="Group the items into people. Turning it off deletes those.")
    ] = None,
    recording_url: Annotated[
        str | None,
        typer.Option(
            help="Link results here, with {camera}, {recording}, {second} or {time}; '' for no link."
        ),
    ] = None,
) -> None:
    """Create a gallery, or change its options."""
    days = ... if retention_days is None else retention_days or None
    with Client() as client:
        created = client.put_gallery(
            name,
            keep_images=keep_images,
            retention_days=days,
            centre_cameras=centre_cameras,
            group_people=group_people,
            recording_url=... if recording_url is None else recording_url or None,
        )
    emit(created, as_json, lambda one: show_galleries([one]))


@gallery.command()
def enrol(
    name: str,
    images: Images,
    person_id: str | None = None,
    camera: str | None = None,
    captured_at: Moment = None,
    as_json: AsJson = False,
    idempotency_key: IdempotencyKey = None,
    track_id: Annotated[str | None, typer.Option(help="With it, the images become one item.")] = None,
    captured_until: LastTime = None,
    metadata: Metadata = None,
    box: Boxes = None,
) -> None:
    """Add images of one person."""
    with Client() as client:
        items = client.enrol(
            name,
            images,
            person_id=person_id,
            camera=camera,
            captured_at=captured_at,
            captured_until=captured_until,
            track_id=track_id,
            metadata=parse_metadata(metadata),
            idempotency_key=idempotency_key,
            box=box,
        )
    emit(items, as_json, _show_enrolled)


def _show_enrolled(items: Sequence[Item]) -> None:
    say(f"Enrolled as items {', '.join(str(item['id']) for item in items)}.")
    for item in items:
        mention_box(item)


def parse_metadata(text: str | None) -> dict[str, object] | None:
    if text is None:
        return None
    with suppress(ValueError):
        if isinstance(metadata := json.loads(text), dict):
            return metadata
    raise typer.BadParameter('It must be a JSON object, such as {"clip": "a.mp4"}.', param_hint="--metadata")


@gallery.command("import")
@with_flags()
def import_images(
    name: str,
    path: Source,
    wait: Wait = False,
    timeout: Timeout = None,
    as_json: AsJson = False,
    idempotency_key: IdempotencyKey = None,
    **options: Unpack[ImportOptions],
) -> None:
    """Add the images, tracks or videos of a folder or an archive. A gallery that is missing is created."""
    with Client() as client:
        _create_if_missing(client, name)
        with upload_bar() as on_progress:
            job = client.import_gallery(
                name, path, on_progress=on_progress, idempotency_key=idempotency_key, **options
            )
        conclude(client, job, wait, as_json, timeout)


def _create_if_missing(client: Client, name: str) -> None:
    try:
        client.gallery(name)
    except ApiError as missing:
        if missing.code != "gallery_not_found":
            raise
        try:
            client.put_gallery(name)
        except ApiError as refusal:
            raise missing if refusal.status == 403 else refusal from None
        say(f"Created the gallery {name}.", aside=True)


@gallery.command("items")
def list_items(
    name: str,
    person_id: AnyOf = None,
    camera: AnyOf = None,
    captured_after: Moment = None,
    captured_before: Moment = None,
    limit: Annotated[int, typer.Option(min=1)] = 100,
    as_json: AsJson = False,
    enrolled_after: Moment = None,
    enrolled_before: Moment = None,
) -> None:
    """List a gallery's items, in the order of enrolment."""
    with Client() as client:
        every = client.items(
            name,
            person_id=person_id,
            camera=camera,
            captured_after=captured_after,
            captured_before=captured_before,
            enrolled_after=enrolled_after,
            enrolled_before=enrolled_before,
        )
        emit(list(islice(every, limit)), as_json, show_items)


@gallery.command("item")
def show_item(
    name: str,
    item_id: int,
    image: Annotated[Path | None, typer.Option(dir_okay=False, help="Save its kept crop here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show one item."""
    with Client() as client:
        item = client.item(name, item_id)
        if image:
            image.write_bytes(client.item_image(name, item_id))
    emit(item, as_json, lambda one: show_items([one]))


def show_items(items: Sequence[ItemDetails]) -> None:
    cells = [
        {
            "item": item["id"],
            "person": item["person_id"],
            "camera": item["camera"],
            "enrolled": local_time(item["created_at"]),
            "image": "yes" if item["image_url"] else "no",
        }
        for item in items
    ]
    show_with_moments(items, cells)


@gallery.command()
def delete_items(
    name: str, item_ids: list[int], yes: Yes = False, as_json: AsJson = False, timeout: Timeout = None
) -> None:
    """Erase items with their vectors and crops, and print the receipt."""
    if not yes:
        typer.confirm(f"Erase {len(item_ids)} items for good?", abort=True, err=True)
    with Client() as client:
        conclude(client, client.erase(gallery=name, item_ids=item_ids), True, as_json, timeout)


@gallery.command()
def delete(name: str, yes: Yes = False, as_json: AsJson = False, timeout: Timeout = None) -> None:
    """Delete a gallery with its vectors and crops."""
    with Client() as client:
        count = client.gallery(name)["item_count"]
        if not yes:
            typer.confirm(f"Delete the gallery and its {count} items?", abort=True, err=True)
        conclude(client, client.delete_gallery(name), True, as_json, timeout)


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
                # json would take ten times as long over the numbers, but it alone takes any metadata.
                labels = json.dumps({name: value for name, value in item.items() if name != "vector"})
                file.write(f'{labels[:-1]}, "vector": {orjson.dumps(item["vector"]).decode()}}}\n')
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
