"""Choosing whom to erase among those that a photo may show."""

import base64
from collections.abc import Sequence
from itertools import groupby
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
    all_matches: bool,
    folder: Path | None,
    videos: bool | None,
) -> dict[str, Any]:
    """Gives the arguments of one erasure. With `all_matches`, it shows more than `k` where more may match."""
    least = k
    while True:
        found = client.erasure_candidates(photos, **place, k=k, pictures=folder is not None)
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
        "item_ids": [one["item_id"] for one in unnamed if one["item_id"]][:MOST],
        "grouped_people": sorted({number for one in chosen if (number := one.get("grouped_person"))}),
        "tracks": [one["track"] for one in unnamed if one["track"]],
        "uncut_videos": videos,
    }


def _by_person(candidates: Sequence[Candidate]) -> list[list[Candidate]]:
    """The items of a grouped person follow one another, and any other candidate stands alone."""
    runs = groupby(enumerate(candidates), lambda pair: pair[1].get("grouped_person") or -1 - pair[0])
    return [[one for _, one in run] for _, run in runs]


def _show(found: Candidates, people: Sequence[Sequence[Candidate]], folder: Path | None) -> None:
    rows = []
    for number, own in enumerate(people, 1):
        one, person = own[0], next((each["person_id"] for each in own if each["person_id"]), None)
        if grouped := one.get("grouped_person"):
            person = person or f"number {grouped} (model-labelled)"
        elif one["model_labelled"]:
            person = f"{person} (model-labelled)"
        others = (one.get("grouped_items") or 1) - 1
        what = f"{one['item_id']} and {others} more" if others else one["item_id"] or one["track"]
        where = [what, one["camera"], short_time(one["captured_at"])]
        match = "yes" if one["is_match"] else "maybe" if one["may_match"] else "no"
        rows.append([number, person, *where, f"{one['score']:.3f}", match])
        if folder and one["picture"]:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.jpg").write_bytes(base64.b64decode(one["picture"].partition(",")[2]))
    if rows:
        table(["number", "person", "item or track", "camera", "captured", "score", "match"], rows, aside=True)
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
