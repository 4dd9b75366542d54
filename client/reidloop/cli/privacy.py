"""`erasures` and `inventory`."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from reidloop.cli.output import AsJson, emit, say, table
from reidloop.cli.views import short_time
from reidloop.client import Client
from reidloop.types import Erasure, Holding, Share


def erasures(
    limit: Annotated[int, typer.Option(min=1)] = 100,
    as_json: AsJson = False,
    export: Annotated[Path | None, typer.Option(help="Save all of them, for `reidloop restore`.")] = None,
) -> None:
    """List the newest erasures. `reidloop jobs show` prints one's receipt."""

    def row(erasure: Erasure) -> list[object]:
        job, items = erasure["job"], erasure["item_ids"]
        what = (
            "a person or track"
            if erasure["person_digest"] or erasure.get("digest_withheld")
            else f"{len(items)} items"
            if items
            else "everything"
        )
        return [job["id"], short_time(job["created_at"]), what, job["domain"], job["gallery"], job["state"]]

    with Client() as client:
        if export:
            path = str(client.export_erasures(export))
            emit({"path": path}, as_json, lambda _: say(f"Saved the list of erasures as {path}."))
            return
        found = list(islice(client.erasures(), limit))
    emit(found, as_json, lambda _: table(["job", "time", "of", "site", "gallery", "state"], map(row, found)))


def inventory(
    as_json: AsJson = False,
    breakdown: Annotated[bool, typer.Option("--breakdown", help="A row for each site and gallery.")] = False,
) -> None:
    """List each kind of personal data: how much is held, why, and until when."""

    def amounts(held: Holding, part: Holding | Share) -> list[object]:
        return [
            held["kind"].replace("_", " "),
            part["count"],
            decimal(part["bytes"]) if part["objects"] else None,
        ]

    def row(held: Holding) -> list[object]:
        until = f"{held['until']}; by {short_time(held['deadline'])}" if held["deadline"] else held["until"]
        return [*amounts(held, held), held["why"], until]

    def show(found: list[Holding]) -> None:
        if breakdown:
            parts = ((held, part) for held in found for part in held["breakdown"])
            rows = (
                [*amounts(held, part), part["domain"], part["gallery"], short_time(part["deadline"])]
                for held, part in parts
            )
            table(["kind", "count", "in the store", "site", "gallery", "gone by"], rows)
        else:
            present = [held for held in found if held["count"] or held["objects"]]
            table(["kind", "count", "in the store", "why", "until"], map(row, present))
            if absent := [held["kind"].replace("_", " ") for held in found if held not in present]:
                say(f"Nothing is held of: {', '.join(absent)}.")

    with Client() as client:
        emit(list(client.inventory()), as_json, show)
