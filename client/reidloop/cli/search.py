"""`search` and `detect`."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from reidloop.cli.output import AsJson, emit, say, table
from reidloop.cli.views import box_text, show_matches
from reidloop.client import Client
from reidloop.types import DetectedPerson

IMAGES = "Crops, frames or photos of one person."
Images = Annotated[list[Path], typer.Argument(exists=True, dir_okay=False, help=IMAGES)]
Boxes = Annotated[
    list[str] | None,
    typer.Option(metavar="LEFT,TOP,WIDTH,HEIGHT", help="The person, in pixels. One, or one for each image."),
]
AnyOf = Annotated[
    list[str] | None, typer.Option(help="Only items with this id; repeat it for any of several.")
]
Moment = Annotated[
    datetime | None,
    typer.Option(parser=datetime.fromisoformat, metavar="TIME", help="ISO 8601; UTC by default."),
]


def search(
    name: Annotated[str, typer.Argument(metavar="GALLERY")],
    images: Annotated[list[Path] | None, typer.Argument(exists=True, dir_okay=False, help=IMAGES)] = None,
    k: Annotated[int, typer.Option("-k", "--k", help="How many matches.")] = 10,
    person_id: AnyOf = None,
    camera: AnyOf = None,
    captured_after: Moment = None,
    captured_before: Moment = None,
    as_json: AsJson = False,
    by_person: Annotated[
        bool, typer.Option("--by-person", help="K people, each by their best item.")
    ] = False,
    rerank: Annotated[bool, typer.Option("--rerank", help="Order by k-reciprocal neighbours.")] = False,
    false_match_rate: Annotated[
        float | None, typer.Option(help="In place of a false-alarm rate: the share of pairs that may match.")
    ] = None,
    item: Annotated[int | None, typer.Option(help="Start from this stored item, and no image.")] = None,
    vector: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Start from the JSON array in this file.")
    ] = None,
    model_version: Annotated[int | None, typer.Option(help="The version that made the vector.")] = None,
    false_alarm_rate: Annotated[
        float | None, typer.Option(help="The share of searches for a stranger that may match. Default: 0.05.")
    ] = None,
    query_camera: Annotated[
        str | None, typer.Option(help="The camera that saw the query, for a gallery that centres cameras.")
    ] = None,
    box: Boxes = None,
) -> None:
    """Find a person in a gallery."""
    if sum(one is not None for one in (images or None, item, vector)) != 1:
        raise typer.BadParameter("Give one of these: images, --item or --vector.")
    with Client() as client:
        result = client.search(
            name,
            images or (),
            vector=vector.read_text(errors="replace").strip() if vector else None,
            model_version=model_version,
            item_id=item,
            k=k,
            person_id=person_id,
            camera=camera,
            captured_after=captured_after,
            captured_before=captured_before,
            group_by="person" if by_person else None,
            rerank=rerank,
            false_match_rate=false_match_rate,
            false_alarm_rate=false_alarm_rate,
            query_camera=query_camera,
            box=box,
        )
    emit(result, as_json, show_matches)


def detect(
    image: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A frame or a photo.")],
    as_json: AsJson = False,
) -> None:
    """List the people in an image from left to right, each with the box that --box takes."""
    with Client() as client:
        emit(client.detect(image), as_json, _show_people)


def _show_people(people: Sequence[DetectedPerson]) -> None:
    if people:
        table(["box", "confidence"], ([box_text(one["box"]), f"{one['confidence']:.3f}"] for one in people))
    else:
        say("The detector found nobody.")
