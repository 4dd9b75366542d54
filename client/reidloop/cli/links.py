"""`links`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from reidloop.cli.output import AsJson, emit, say, table
from reidloop.client import Client
from reidloop.types import Answer, Job, Link, LinkSummary

links = typer.Typer(help="Review the model-labelled links between a site's tracks.", no_args_is_help=True)


@links.command("list")
def list_links(
    name: str,
    unanswered: Annotated[bool, typer.Option("--unanswered", help="Leave out the answered ones.")] = False,
    crops: Annotated[Path | None, typer.Option(help="Save each link's crops in a folder under this.")] = None,
    reason: Annotated[str | None, typer.Option(help="Only doubtful, near_miss, sample or held_out.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the pairs of tracks to review, doubtful ones first, and the precision that your answers give."""
    with Client() as client:
        found = list(client.links(name, unanswered=unanswered, reason=reason))
        summary = client.link_summary(name)
        if crops:
            for link in found:
                _save_crops(client, link, crops / str(link["id"]))
    emit({"items": found, "summary": summary}, as_json, lambda _: _show_links(name, found, summary))


@links.command()
def confirm(name: str, link: int, as_json: AsJson = False) -> None:
    """Say that a link's two tracks are one person."""
    _answer(name, link, "same", as_json)


@links.command()
def reject(name: str, link: int, as_json: AsJson = False) -> None:
    """Say that a link's two tracks are two people."""
    _answer(name, link, "different", as_json)


@links.command()
def skip(name: str, link: int, as_json: AsJson = False) -> None:
    """Say that you cannot tell."""
    _answer(name, link, "unsure", as_json)


@links.command()
def undo(name: str, link: int, as_json: AsJson = False) -> None:
    """Take an answer back."""
    _answer(name, link, None, as_json)


def show_linking(job: Job) -> None:
    """Of an update, if it linked any tracks."""
    for counts in filter(None, (stage["details"].get("links") for stage in job["stages"])):
        tracks = f"{counts['linked_tracks']} of {counts['tracks']} tracks"
        say(f"It linked {tracks} into {counts['people']} model-labelled people, and trained on those.")


def _answer(name: str, link: int, answer: Answer | None, as_json: bool) -> None:
    with Client() as client:
        emit(client.answer_link(name, link, answer), as_json, lambda reply: _show_summary(reply["summary"]))


def _save_crops(client: Client, link: Link, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for side, track in zip(("first", "second"), link["tracks"], strict=True):
        for number, image in enumerate(client.link_images(track), 1):
            (folder / f"{side}-{number}.jpg").write_bytes(image)


def _show_links(name: str, found: list[Link], summary: LinkSummary) -> None:
    if summary["upload_id"] is None:
        say("The site has no links to review. They go with the upload, so learn tracks with --no-promote.")
        return
    rows = (
        [
            one["id"],
            *(track["track"] for track in one["tracks"]),
            f"{one['similarity']:.2f}",
            one["reason"],
            one["answer"],
        ]
        for one in found
    )
    table(["link", "track", "track", "similarity", "reason", "answer"], rows)
    _show_summary(summary)
    say(f"To learn it again with them: reidloop update {shlex.quote(name)} --upload {summary['upload_id']}")


def _show_summary(summary: LinkSummary) -> None:
    say(f"{summary['answered']} of these {summary['proposed']} model-labelled pairs have an answer.")
    if precision := summary["precision"]:
        value, low, high = (round(precision[name]) for name in ("value", "low", "high"))
        say(
            f"About {value}% of all links are right ({low} to {high}%, from {summary['sample']} random ones)."
        )
    else:
        say("Answer those of the sample from the top to estimate how many of all links are right.")
    if pairs := summary["confirmed_pairs"]:
        say(f"Confirmed held-out pairs, which become a test set when the version goes live: {pairs}.")
