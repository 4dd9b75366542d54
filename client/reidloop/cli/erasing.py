"""`erase`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from reidloop.cli.candidates import choose
from reidloop.cli.output import AsJson, emit, say
from reidloop.cli.progress import Timeout, conclude, follow
from reidloop.cli.views import show_outcome
from reidloop.client import Client
from reidloop.types import ErasurePreview, Job


def erase(
    context: typer.Context,
    person_id: Annotated[str | None, typer.Argument(help="Whom to erase.")] = None,
    domain: Annotated[str | None, typer.Option(help="The site to erase from.")] = None,
    gallery: Annotated[str | None, typer.Option(help="The gallery to erase from.")] = None,
    person: Annotated[list[str] | None, typer.Option(help="Another person id to erase; repeatable.")] = None,
    item: Annotated[list[int] | None, typer.Option(help="A gallery's item to erase; repeatable.")] = None,
    track: Annotated[list[str] | None, typer.Option(help="A site's track to erase; repeatable.")] = None,
    photo: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True, dir_okay=False, help="Look for this person, and choose from the candidates."
        ),
    ] = None,
    k: Annotated[
        int,
        typer.Option(
            "-k", "--k", help="How many candidates. Unless you give it, all that may match are shown too."
        ),
    ] = 10,
    pictures: Annotated[
        Path | None, typer.Option(file_okay=False, help="Save a site's candidates here, as NUMBER.jpg.")
    ] = None,
    uncut_videos: Annotated[
        bool | None,
        typer.Option(
            "--uncut-videos/--keep-videos",
            help="Whether videos that are not yet cut go. Default: if tracks do.",
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Annotated[
        bool, typer.Option("--yes", help="Do not ask. Candidates are always asked about.")
    ] = False,
    timeout: Timeout = None,
    as_json: AsJson = False,
) -> None:
    """Erase people from a site or a gallery, and print the one receipt."""
    if (domain is None) == (gallery is None):
        raise typer.BadParameter("Give either --domain or --gallery.")
    place: dict[str, Any] = {"domain": domain, "gallery": gallery}
    whom: dict[str, Any] = {"person_id": person_id, "person_ids": person, "item_ids": item, "tracks": track}
    if any(whom.values()) if photo else not (any(whom.values()) or uncut_videos):
        raise typer.BadParameter("Give a person id, --item or --track, or else --photo.")
    with Client() as client:
        whom["uncut_videos"] = uncut_videos
        if photo:
            source = context.get_parameter_source("k")
            all_matches = source is not None and source.name == "DEFAULT"
            whom = choose(client, photo, place, k, all_matches, pictures, uncut_videos)
        if not any(whom.values()):
            emit(list[Job](), as_json, _show_receipts)
        elif dry_run:
            emit(client.preview_erasure(**place, **whom), as_json, show_preview)
        elif photo:
            if gallery and (preview := client.preview_erasure(**place, **whom))["linked_item_ids"]:
                show_preview(preview, aside=True)  # they were not among the candidates
                typer.confirm("Erase those too, for good?", abort=True, err=True)
            job = follow(client, client.erase(**place, **whom), timeout)
            emit([job], as_json, _show_receipts)
            if job["state"] != "succeeded":
                raise typer.Exit(1)
        else:
            if not yes:
                show_preview(client.preview_erasure(**place, **whom), aside=True)
                typer.confirm(f"Erase from {domain or gallery}, for good?", abort=True, err=True)
            conclude(client, client.erase(**place, **whom), True, as_json, timeout)


def show_preview(preview: ErasurePreview, aside: bool = False) -> None:
    counts = [f"{count} {kind.replace('_', ' ')}" for kind, count in preview["removed"].items() if count]
    lines = [f"This removes {', '.join(counts) or 'nothing'} at once."]
    if preview["unread"]:
        lines.append("Kept archives may hold more, which goes too.")
    if linked := len(preview["linked_tracks"]):
        lines.append(f"{linked} more tracks go, which the model took for the same people.")
    if linked := len(preview["linked_item_ids"]):
        lines.append(f"The model grouped {linked} of the items with these people, and can be wrong.")
    if left := len(preview.get("left_item_ids", ())):  # an older service sends none
        lines.append(f"{left} items stay that the model grouped with these.")
    if preview["repeats"]:
        lines.append(f"Job {preview['repeats']} has erased them already.")
    lines += [f"Job {job_id} would do some of its work again." for job_id in preview["restarted_jobs"]]
    for line in lines:
        say(line, aside=aside)
    numbers = [f"person {number}" for number in preview.get("unknown_grouped_people", ())]
    if unknown := [
        *preview["unknown_person_ids"],
        *preview["unknown_item_ids"],
        *preview["unknown_tracks"],
        *numbers,
    ]:
        lead = "Unless those archives hold them, nothing" if preview["unread"] else "Nothing"
        say(f"{lead} is stored under: {', '.join(map(str, unknown))}.", "yellow", aside=aside)


def _show_receipts(jobs: Sequence[Job]) -> None:
    for job in jobs:
        show_outcome(job)
    if not jobs:
        say("Nothing was erased.")
