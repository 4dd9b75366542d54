"""`people`."""

import shlex
from collections.abc import Sequence
from itertools import islice
from typing import Annotated

import typer

from reidloop.cli.galleries import Yes
from reidloop.cli.output import AsJson, emit, say, table
from reidloop.cli.privacy import show_preview
from reidloop.cli.progress import Timeout, conclude
from reidloop.cli.search import AnyOf, Moment
from reidloop.cli.views import local_time, mention_timeless, show_with_moments
from reidloop.client import Client
from reidloop.people import PeopleCounts
from reidloop.types import Person, Regrouping, Sighting, Timeline

Gallery = Annotated[str, typer.Argument(metavar="GALLERY")]
Number = Annotated[int, typer.Argument(help="As `reidloop people list` numbers them.")]

people = typer.Typer(help="Count and follow a gallery's model-labelled people.", no_args_is_help=True)


@people.command("list")
def list_people(
    name: Gallery,
    captured_after: Moment = None,
    captured_before: Moment = None,
    camera: AnyOf = None,
    person_id: AnyOf = None,
    item: Annotated[int | None, typer.Option(help="Only whom this item shows.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 100,
    as_json: AsJson = False,
) -> None:
    """List the people who have a sighting that fits the filters."""
    with Client() as client:
        every = client.people(
            name,
            captured_after=captured_after,
            captured_before=captured_before,
            camera=camera,
            person_id=person_id,
            item_id=item,
        )
        emit(list(islice(every, limit)), as_json, _show_people)
        if not as_json:
            _mention_the_rest(
                name, client.people_counts(name, camera=camera, person_id=person_id, item_id=item)
            )


@people.command()
def count(
    name: Gallery,
    captured_after: Moment = None,
    captured_before: Moment = None,
    camera: AnyOf = None,
    as_json: AsJson = False,
) -> None:
    """Say how many people were seen in a range of time."""
    with Client() as client:
        counts = client.people_counts(
            name, captured_after=captured_after, captured_before=captured_before, camera=camera
        )
    noun = "person" if counts["count"] == 1 else "people"
    emit(counts, as_json, lambda _: say(f"{counts['count']} model-labelled {noun}."))
    if not as_json:
        _mention_the_rest(name, counts)


@people.command()
def show(
    name: Gallery,
    person: Number,
    captured_after: Moment = None,
    captured_before: Moment = None,
    as_json: AsJson = False,
) -> None:
    """Show one person's timeline of cameras and times."""
    with Client() as client:
        timeline = client.person(name, person, captured_after=captured_after, captured_before=captured_before)
    emit(timeline, as_json, _show_timeline)


@people.command()
def merge(
    name: Gallery,
    person: Number,
    others: Annotated[list[int], typer.Argument(help="Those who are the same person.")],
    as_json: AsJson = False,
) -> None:
    """Join other people to a person, who keeps their number."""
    with Client() as client:
        emit(client.merge_people(name, person, others), as_json, lambda one: _show_people([one]))


@people.command()
def split(
    name: Gallery,
    person: Number,
    item_ids: Annotated[list[int], typer.Argument(help="The items that show someone else.")],
    as_json: AsJson = False,
) -> None:
    """Make a new person of some of a person's items."""
    with Client() as client:
        emit(client.split_person(name, person, item_ids), as_json, lambda one: _show_people([one]))


@people.command()
def regroup(name: Gallery, as_json: AsJson = False) -> None:
    """Group again the items that another version grouped. Your merges and splits stay."""

    def tell(started: Regrouping) -> None:
        items = started["regrouping"]
        say(f"Regrouping has begun. Items to regroup: {items}." if items else "There is nothing to regroup.")

    with Client() as client:
        emit(client.regroup_people(name), as_json, tell)


@people.command()
def erase(
    name: Gallery,
    numbers: Annotated[list[int], typer.Argument(metavar="PERSON...")],
    yes: Yes = False,
    timeout: Timeout = None,
    as_json: AsJson = False,
) -> None:
    """Erase people with all their items, and print the one receipt."""
    with Client() as client:
        if not yes:
            show_preview(client.preview_erasure(gallery=name, grouped_people=numbers), aside=True)
            typer.confirm(f"Erase from {name}, for good?", abort=True, err=True)
        conclude(client, client.erase(gallery=name, grouped_people=numbers), True, as_json, timeout)


def _mention_the_rest(name: str, counts: PeopleCounts) -> None:
    if waiting := counts["waiting"]:
        say(f"Items that are not yet grouped, and so left out: {waiting}.", "yellow", aside=True)
    _mention_regrouping(name, counts)
    mention_timeless(counts["items_without_time"])


def _mention_regrouping(name: str, state: Regrouping) -> None:
    if state["regrouping"]:
        say(f"Items still to regroup, which count as before: {state['regrouping']}.", "yellow", aside=True)
    if state["outdated"]:
        offer = f"To group them again, run: reidloop people regroup {shlex.quote(name)}"
        say(f"Items that another version grouped: {state['outdated']}. {offer}", "yellow", aside=True)


def _show_people(found: Sequence[Person]) -> None:
    def row(one: Person) -> list[object]:
        times = local_time(one["first_seen"]), local_time(one["last_seen"])
        return [one["id"], one["person_id"], one["sighting_count"], ", ".join(one["cameras"]) or None, *times]

    table(["person", "person id", "sightings", "cameras", "first seen", "last seen"], map(row, found))


def _show_timeline(timeline: Timeline) -> None:
    def cells(one: Sighting) -> dict[str, object]:
        enrolled = None if one["captured_at"] else local_time(one["created_at"])
        return {"item": one["item_id"], "camera": one["camera"], "enrolled": enrolled}

    named = f", with the person id {timeline['person_id']}" if timeline["person_id"] else ""
    say(f"Person {timeline['id']} is model-labelled{named}.")
    show_with_moments(timeline["sightings"], [*map(cells, timeline["sightings"])])
