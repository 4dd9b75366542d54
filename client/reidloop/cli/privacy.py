"""`erase`, `erasures` and `inventory`."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from reidloop.cli.output import AsJson, emit, say, table
from reidloop.cli.progress import Timeout, conclude, follow
from reidloop.cli.views import short_time, show_outcome
from reidloop.client import Client
from reidloop.types import Candidate, Erasure, Holding, Job


def erase(
    person_id: Annotated[str | None, typer.Argument(help="Whom to erase.")] = None,
    domain: Annotated[str | None, typer.Option(help="The site to erase from.")] = None,
    gallery: Annotated[str | None, typer.Option(help="The gallery to erase from.")] = None,
    item: Annotated[list[int] | None, typer.Option(help="A gallery's item to erase; repeatable.")] = None,
    photo: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True, dir_okay=False, help="Look for this person, and choose from the candidates."
        ),
    ] = None,
    k: Annotated[int, typer.Option("-k", "--k", help="How many candidates.")] = 10,
    yes: Annotated[
        bool, typer.Option("--yes", help="Do not ask. Candidates are always asked about.")
    ] = False,
    timeout: Timeout = None,
    as_json: AsJson = False,
) -> None:
    """Erase a person from a site or a gallery, and print the receipt."""
    if (domain is None) == (gallery is None):
        raise typer.BadParameter("Give either --domain or --gallery.")
    if sum(map(bool, (person_id, item, photo))) != 1:
        raise typer.BadParameter("Give one of a person id, --item and --photo.")
    with Client() as client:
        if photo:
            found = client.erasure_candidates(photo, domain=domain, gallery=gallery, k=k)
            _erase_chosen(client, _choose(found["candidates"]), domain, gallery, as_json, timeout)
            return
        if not yes:
            say(f"This erases {person_id or 'these items'} from {domain or gallery}, for good.", aside=True)
            typer.confirm("Go on?", abort=True, err=True)
        conclude(
            client,
            client.erase(person_id, domain=domain, gallery=gallery, item_ids=item),
            True,
            as_json,
            timeout,
        )


def _choose(candidates: Sequence[Candidate]) -> list[Candidate]:
    if not candidates:
        return []
    rows = (
        [
            number,
            one["person_id"],
            one["item_id"],
            one["camera"],
            short_time(one["captured_at"]),
            f"{one['score']:.3f}",
            "yes" if one["is_match"] else "no",
        ]
        for number, one in enumerate(candidates, 1)
    )
    table(["number", "person", "item", "camera", "captured", "score", "match"], rows, aside=True)
    say("Where a candidate has a person id, everything under that id is erased.", aside=True)
    by_number = {str(number): one for number, one in enumerate(candidates, 1)}
    while True:
        answer = typer.prompt("Numbers to erase, or nothing for none", "", show_default=False, err=True)
        numbers = answer.replace(",", " ").split()
        if by_number.keys() >= set(numbers):
            return [by_number[number] for number in numbers]
        say(f"Choose from 1 to {len(candidates)}.", "red", aside=True)


def _erase_chosen(
    client: Client,
    chosen: Sequence[Candidate],
    domain: str | None,
    gallery: str | None,
    as_json: bool,
    timeout: float | None,
) -> None:
    people = dict.fromkeys(one["person_id"] for one in chosen if one["person_id"])
    jobs = [client.erase(person_id, domain=domain, gallery=gallery) for person_id in people]
    if items := [one["item_id"] for one in chosen if one["item_id"] and not one["person_id"]]:
        jobs.append(client.erase(gallery=gallery, item_ids=items))
    jobs = [follow(client, job, timeout) for job in jobs]
    emit(jobs, as_json, _show_receipts)
    if any(job["state"] != "succeeded" for job in jobs):
        raise typer.Exit(1)


def _show_receipts(jobs: Sequence[Job]) -> None:
    for job in jobs:
        show_outcome(job)
    if not jobs:
        say("Nothing was erased.")


def erasures(
    limit: Annotated[int, typer.Option(min=1)] = 100,
    as_json: AsJson = False,
    export: Annotated[Path | None, typer.Option(help="Save all of them, for `reidloop restore`.")] = None,
) -> None:
    """List the newest erasures. `reidloop jobs show` prints one's receipt."""

    def row(erasure: Erasure) -> list[object]:
        job, items = erasure["job"], erasure["item_ids"]
        what = "a person" if erasure["person_digest"] else f"{len(items)} items" if items else "everything"
        return [job["id"], short_time(job["created_at"]), what, job["domain"], job["gallery"], job["state"]]

    with Client() as client:
        if export:
            path = str(client.export_erasures(export))
            emit({"path": path}, as_json, lambda _: say(f"Saved the list of erasures as {path}."))
            return
        found = list(islice(client.erasures(), limit))
    emit(found, as_json, lambda _: table(["job", "time", "of", "site", "gallery", "state"], map(row, found)))


def inventory(as_json: AsJson = False) -> None:
    """List each kind of personal data: how much is held, why, and until when."""

    def row(held: Holding) -> list[object]:
        until = f"{held['until']}; by {short_time(held['deadline'])}" if held["deadline"] else held["until"]
        size = decimal(held["bytes"]) if held["objects"] else None
        return [held["kind"].replace("_", " "), held["count"], size, held["why"], until]

    with Client() as client:
        found = list(client.inventory())
    emit(found, as_json, lambda _: table(["kind", "count", "in the store", "why", "until"], map(row, found)))
