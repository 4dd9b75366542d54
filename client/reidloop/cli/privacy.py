"""The commands `erase`, `erasures` and `inventory`."""

import base64
from collections.abc import Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from reidloop.cli.output import AsJson, emit, say, table
from reidloop.cli.progress import Timeout, conclude, follow
from reidloop.cli.search import Boxes
from reidloop.cli.views import local_time, mention_box, short_time, show_outcome
from reidloop.client import Client
from reidloop.types import Candidate, Candidates, Erasure, ErasurePreview, Holding, Job, Share

MOST = 1000


# Choosing whom to erase among those that a photo may show.


def choose(
    client: Client,
    photos: Sequence[Path],
    place: dict[str, Any],
    k: int,
    all_matches: bool,
    folder: Path | None,
    videos: bool | None,
    boxes: list[str] | None,
) -> dict[str, Any]:
    """Gives the arguments of one erasure. With `all_matches`, it shows more than `k` where more may match."""
    least = k
    while True:
        found = client.erasure_candidates(photos, **place, k=k, pictures=folder is not None, box=boxes)
        people = _by_person(found["candidates"])
        if not (all_matches and found["more_may_match"] and k < MOST):
            shown = max(least, sum(one[0]["may_match"] for one in people))
            _show(found, people[:shown], folder)
            has_more = shown < len(people) or (found["more"] and k < MOST)
            if (chosen := _ask(people[:shown], has_more)) is not None:
                break
            least = min(10 * shown, MOST)
        k = min(max(10 * k, least), MOST)
    if videos is None and found["uncut_videos"]:
        question = f"{found['uncut_videos']} videos are not yet cut, and may show the person. Delete them?"
        videos = typer.confirm(question, err=True)
    if left := sum(one[0]["is_match"] and one[0] not in chosen for one in people):
        say(f"Candidates that match and were not chosen, and so stay: {left}.", "yellow", aside=True)
    unnamed = [one for one in chosen if not one["person_id"]]
    return {
        "person_ids": sorted({one["person_id"] for one in chosen if one["person_id"]}),
        "item_ids": _item_ids(chosen),
        "grouped_people": sorted({number for one in chosen if (number := one["grouped_person"])}),
        "tracks": [one["track"] for one in unnamed if one["track"]],
        "uncut_videos": videos,
    }


def _item_ids(chosen: Sequence[Candidate]) -> list[int]:
    """Where one request cannot name all, it leaves out only items that go with their grouped people."""
    items = {item_id: one for one in chosen if (item_id := one["item_id"])}
    grouped = [item_id for item_id, one in items.items() if one["grouped_person"]]
    alone = [item_id for item_id, one in items.items() if not (one["grouped_person"] or one["person_id"])]
    room = max(0, MOST - len(alone))
    if unlisted := len(grouped[room:]):
        say(f"{unlisted} of the chosen items go with their grouped people, and not by name.", aside=True)
    return [*alone, *grouped[:room]]


def _by_person(candidates: Sequence[Candidate]) -> list[list[Candidate]]:
    """The items of a grouped person follow one another, and any other candidate stands alone."""
    runs = groupby(enumerate(candidates), lambda pair: pair[1]["grouped_person"] or -1 - pair[0])
    return [[one for _, one in run] for _, run in runs]


def _show(found: Candidates, people: Sequence[Sequence[Candidate]], folder: Path | None) -> None:
    mention_box(found, aside=True)
    rows = []
    for number, own in enumerate(people, 1):
        one, person = own[0], next((each["person_id"] for each in own if each["person_id"]), None)
        if grouped := one["grouped_person"]:
            person = person or f"number {grouped} (model-labelled)"
        elif one["model_labelled"]:
            person = f"{person} (model-labelled)"
        others = (one["grouped_items"] or 1) - 1
        what = f"{one['item_id']} and {others} more" if others else one["item_id"] or one["track"]
        where = [what, one["camera"], local_time(one["captured_at"])]
        match = "yes" if one["is_match"] else "maybe" if one["may_match"] else "no"
        rows.append([number, person, *where, f"{one['score']:.3f}", match])
        if folder and one["picture"]:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.jpg").write_bytes(base64.b64decode(one["picture"].partition(",")[2]))
    if rows:
        table(
            ["number", "person", "item or track", "camera", "captured", "similarity", "match"],
            rows,
            aside=True,
        )
        say("Where a candidate has a person id, everything under that id is erased.", aside=True)
        say("A match is only a likeness, and some may be other people. Check each one.", aside=True)
    if found["more_match"]:
        say("More candidates than these match the photo.", "yellow", aside=True)
    elif found["more_may_match"]:
        say("More candidates than these may match the photo.", "yellow", aside=True)
    if found["unread_archives"]:
        say(f"{found['unread_archives']} kept uploads could not be searched.", "yellow", aside=True)
    if count := found["people_in_groups"]:
        advice = "Erase them by id, or delete the site."
        say(f"No photo can find the {count} people of a memory of nobody. {advice}", "yellow", aside=True)


def _ask(candidates: Sequence[list[Candidate]], has_more: bool) -> list[Candidate] | None:
    """None for a longer list."""
    by_word = {str(number): one for number, one in enumerate(candidates, 1)}
    by_word["matches"] = [one for own in candidates for one in own if one["is_match"]]
    longer = "'more' to see more, " if has_more else ""
    question = f"Numbers to erase, 'matches' for all that say yes, {longer}or nothing for none"
    while candidates:
        words = typer.prompt(question, "", show_default=False, err=True).replace(",", " ").split()
        if has_more and words == ["more"]:
            return None
        if by_word.keys() >= set(words):
            return [one for word in words for one in by_word[word]]
        say(f"Choose from 1 to {len(candidates)}.", "red", aside=True)
    return []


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
    box: Boxes = None,
) -> None:
    """Erase people from a site or a gallery, and print the one receipt."""
    if (domain is None) == (gallery is None):
        raise typer.BadParameter("Give either --domain or --gallery.")
    place: dict[str, Any] = {"domain": domain, "gallery": gallery}
    whom: dict[str, Any] = {"person_id": person_id, "person_ids": person, "item_ids": item, "tracks": track}
    if any(whom.values()) if photo else not (any(whom.values()) or uncut_videos):
        raise typer.BadParameter("Give a person id, --item or --track, or else --photo.")
    if box and not photo:
        raise typer.BadParameter("--box goes only with --photo.")
    with Client() as client:
        whom["uncut_videos"] = uncut_videos
        if photo:
            source = context.get_parameter_source("k")
            all_matches = source is not None and source.name == "DEFAULT"
            whom = choose(client, photo, place, k, all_matches, pictures, uncut_videos, box)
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


def _counts(removed: dict[str, int]) -> str:
    return ", ".join(f"{count} {kind.replace('_', ' ')}" for kind, count in removed.items() if count)


def show_preview(preview: ErasurePreview, aside: bool = False) -> None:
    lines = [f"This removes {_counts(preview['removed']) or 'nothing'} at once."]
    for site, removed in preview["removed_from_sites"].items():
        at_once = f", with {counts}" if (counts := _counts(removed)) else ""
        lines.append(f"The site {site!r} learned them, so they go from there too{at_once}.")
    if preview["unread"]:
        lines.append("Kept archives may hold more, which goes too.")
    if linked := len(preview["linked_tracks"]):
        lines.append(f"{linked} more tracks go, which the model took for the same people.")
    if linked := len(preview["linked_item_ids"]):
        lines.append(f"The model grouped {linked} of the items with these people, and can be wrong.")
    if left := len(preview["left_item_ids"]):
        lines.append(f"{left} items stay that the model grouped with these.")
    if preview["repeats"]:
        lines.append(f"Job {preview['repeats']} has erased them already.")
    lines += [f"Job {job_id} would do some of its work again." for job_id in preview["restarted_jobs"]]
    for line in lines:
        say(line, aside=aside)
    numbers = [f"person {number}" for number in preview["unknown_grouped_people"]]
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
            if erasure["person_digest"] or erasure["digest_withheld"]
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
