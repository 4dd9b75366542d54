"""Choosing whom to erase among those that a photo may show."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import typer

from reidloop.cli.output import say, table
from reidloop.cli.views import short_time
from reidloop.client import Client
from reidloop.types import Candidate, Candidates

MOST = 1000


def choose(
    client: Client,
    photos: Sequence[Path],
    place: dict[str, Any],
    k: int,
    folder: Path | None,
    videos: bool | None,
) -> dict[str, Any]:
    """The arguments of one erasure."""
    while True:
        found = client.erasure_candidates(photos, **place, k=k, pictures=folder is not None)
        _show(found, folder)
        if (chosen := _ask(found["candidates"], found["more"] and k < MOST)) is not None:
            break
        k = min(10 * k, MOST)
    if videos is None and found["uncut_videos"]:
        question = f"{found['uncut_videos']} videos are not yet cut, and may show the person. Delete them?"
        videos = typer.confirm(question, err=True)
    unnamed = [one for one in chosen if not one["person_id"]]
    return {
        "person_ids": sorted({one["person_id"] for one in chosen if one["person_id"]}),
        "item_ids": [one["item_id"] for one in unnamed if one["item_id"]],
        "tracks": [one["track"] for one in unnamed if one["track"]],
        "uncut_videos": videos,
    }


def _show(found: Candidates, folder: Path | None) -> None:
    rows = []
    for number, one in enumerate(found["candidates"], 1):
        person = f"{one['person_id']} (model-labelled)" if one["model_labelled"] else one["person_id"]
        where = [one["item_id"] or one["track"], one["camera"], short_time(one["captured_at"])]
        rows.append([number, person, *where, f"{one['score']:.3f}", "yes" if one["is_match"] else "no"])
        if folder and one["picture"]:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.jpg").write_bytes(base64.b64decode(one["picture"].partition(",")[2]))
    if rows:
        table(["number", "person", "item or track", "camera", "captured", "score", "match"], rows, aside=True)
        say("Where a candidate has a person id, everything under that id is erased.", aside=True)
    if found["more_match"]:
        say("More candidates than these match the photo.", "yellow", aside=True)
    if found["unread_archives"]:
        say(f"{found['unread_archives']} kept uploads could not be searched.", "yellow", aside=True)
    if count := found.get("people_in_groups"):  # an older service sends none
        advice = "Erase them by id, or delete the site."
        say(f"No photo can find the {count} people of a memory of nobody. {advice}", "yellow", aside=True)


def _ask(candidates: Sequence[Candidate], has_more: bool) -> list[Candidate] | None:
    """None for a longer list."""
    by_word = {str(number): [one] for number, one in enumerate(candidates, 1)}
    by_word["matches"] = [one for one in candidates if one["is_match"]]
    longer = "'more' to see more, " if has_more else ""
    question = f"Numbers to erase, 'matches' for all that match, {longer}or nothing for none"
    while candidates:
        words = typer.prompt(question, "", show_default=False, err=True).replace(",", " ").split()
        if has_more and words == ["more"]:
            return None
        if by_word.keys() >= set(words):
            return [one for word in words for one in by_word[word]]
        say(f"Choose from 1 to {len(candidates)}.", "red", aside=True)
    return []
