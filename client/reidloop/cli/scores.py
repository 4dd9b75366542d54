"""`models evaluate`, `compare`, `cameras`, `worst-queries` and `losses`, and `jobs losses`."""

import base64
import json
from pathlib import Path
from typing import Annotated

import typer

from reidloop.cli.models import LABEL_FREE, TOO_FEW, interval_of, is_label_free, note_of
from reidloop.cli.output import AsJson, emit, say, table
from reidloop.cli.progress import Timeout, Wait, conclude
from reidloop.client import Client
from reidloop.types import Comparison, Diagnosis, Losses, RankedImage, SetImage, WorstQueries, WorstQuery

VersionOrLive = Annotated[int | None, typer.Argument(help="Default: the live version.")]
LOSS_ROWS = 10


def evaluate(
    version: VersionOrLive = None,
    sites: Annotated[
        list[str] | None, typer.Option("--site", help="May repeat. Default: every site that keeps a set.")
    ] = None,
    wait: Wait = False,
    as_json: AsJson = False,
    timeout: Timeout = None,
) -> None:
    """Score a version on kept evaluation sets."""
    with Client() as client:
        conclude(client, client.evaluate(_number(client, version), sites or None), wait, as_json, timeout)


def compare(first: int, second: int, as_json: AsJson = False) -> None:
    """Show what changes from the first version to the second, with an interval for each site."""
    with Client() as client:
        emit(client.compare(first, second), as_json, _show_comparison)


def cameras(site: str, version: VersionOrLive = None, as_json: AsJson = False) -> None:
    """Show a version's scores on a site for each pair of cameras, the worst first."""
    with Client() as client:
        emit(client.diagnosis(_number(client, version), site), as_json, _show_cameras)


def worst_queries(
    site: str,
    version: VersionOrLive = None,
    pictures: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="Save the images in this folder, where no erasure reaches them."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the queries of a site that a version answers worst, and their results."""
    with Client() as client:
        worst = client.worst_queries(_number(client, version), site, pictures=pictures is not None)
    emit(worst, as_json, _show_queries)
    if pictures and worst["queries"]:
        _save_pictures(worst, pictures)
        say(f"Saved a folder for each query in {pictures}.", aside=True)


def model_losses(version: VersionOrLive = None, as_json: AsJson = False) -> None:
    """Show how each part of the loss went as a version was trained. --json has every point."""
    with Client() as client:
        emit(client.model_losses(_number(client, version)), as_json, _show_losses)


def job_losses(job_id: str, as_json: AsJson = False) -> None:
    """Show how each part of an update's loss has gone so far. --json has every point."""
    with Client() as client:
        emit(client.job_losses(job_id), as_json, _show_losses)


def add_commands(models: typer.Typer, jobs: typer.Typer) -> None:
    for command in (evaluate, compare, cameras, worst_queries):
        models.command()(command)
    models.command("losses")(model_losses)
    jobs.command("losses")(job_losses)


def _number(client: Client, version: int | None) -> int:
    return client.model()["version"] if version is None else version


def _show_comparison(compared: Comparison) -> None:
    versions, rows = [f"v{compared['first']}", f"v{compared['second']}"], []
    for site in compared["sites"]:
        change, ends = site["change"], site["interval"]
        notes = [
            note_of(site["second"]),
            "no set in common" if change is None else None,
            TOO_FEW if ends and ends["too_few"] else None,
        ]
        figures = [None if change is None else f"{change:+z.1f}", interval_of(ends, "+")]
        rows.append(
            [
                site["domain"],
                site["first"]["map"],
                site["second"]["map"],
                *figures,
                ", ".join(filter(None, notes)),
            ]
        )
    table(["site", *versions, "change", "95% interval", ""], rows)
    if any(site["interval"] is None for site in compared["sites"]):
        say("For what is missing, score both versions on the kept sets: reidloop models evaluate VERSION")
    if any(is_label_free(site[side]) for site in compared["sites"] for side in ("first", "second")):
        say(LABEL_FREE)
    if differences := compared["recipe"]:
        values = ([one["field"], json.dumps(one["first"]), json.dumps(one["second"])] for one in differences)
        table(["recipe", *versions], values)


def _show_score(found: Diagnosis | WorstQueries) -> None:
    scores, ends = found["scores"], found["scores"]["interval"]
    unit = "without labels" if is_label_free(scores) else "mAP"
    doubt = f" ({interval_of(ends)}{', ' + TOO_FEW if ends['too_few'] else ''})" if ends else ""
    say(f"Version {found['model_version']} scores {scores['map']:.1f} {unit} on {found['domain']}{doubt}.")


def _show_cameras(found: Diagnosis) -> None:
    _show_score(found)
    if not found["cameras"]:
        say("Its evaluation people are not seen across cameras, so there are no pairs.")
        return
    rows = (
        [
            *(one["query_camera"], one["gallery_camera"], one["map"], interval_of(one["interval"])),
            *(one["rank1"], one["interval"]["queries"], TOO_FEW if one["interval"]["too_few"] else ""),
        ]
        for one in found["cameras"]
    )
    unit = "score" if is_label_free(found["scores"]) else "mAP"
    table(["from", "to", unit, "95% interval", "rank-1", "queries", ""], rows)


def _show_queries(worst: WorstQueries) -> None:
    def who(image: SetImage) -> str:
        name = image["person_id"] or (f"track {image['track']}" if image["track"] else "no id")
        return f"{name} in {image['camera']}" if image["camera"] else name

    def first_right(results: list[RankedImage]) -> int:
        return next(one["rank"] for one in results if one["is_right"])

    _show_score(worst)
    rows = (
        [number, who(one["query"]), one["score"], first_right(one["results"]), who(one["results"][0])]
        for number, one in enumerate(worst["queries"], 1)
    )
    if not worst["queries"]:
        say("No query goes wrong.")
    elif is_label_free(worst["scores"]):
        causes = (
            [number, who(one["query"]), one["score"], *_cause_cells(one)]
            for number, one in enumerate(worst["queries"], 1)
        )
        table(
            ["", "query", "score", "its ends' similarity", "less the camera's", "strangers as alike"], causes
        )
        say("A track's score falls with the share of strangers' pairs that are as alike as its two ends.")
        if not worst["queries"][0]["cause"]:
            say(f"For those figures, score it again: reidloop models evaluate {worst['model_version']}")
    else:
        table(["", "query", "score", "first right rank", "first result"], rows)


def _cause_cells(query: WorstQuery) -> list[str | None]:
    if not (cause := query["cause"]):
        return [None] * 3
    left = cause["similarity"] - cause["camera_gain"]
    return [f"{cause['similarity']:.3f}", f"{left:.3f}", f"{cause['strangers_ahead']:.1f}%"]


def _save_pictures(worst: WorstQueries, folder: Path) -> None:
    """No file is named after a person or a camera, which are users' text."""
    for number, one in enumerate(worst["queries"], 1):
        files = {"0000-query.jpg": one["query"]["picture"]} | {
            f"{result['rank']:04d}-{'right' if result['is_right'] else 'wrong'}.jpg": result["picture"]
            for result in one["results"]
        }
        for place, pair in enumerate(cause["pairs"] if (cause := one["cause"]) else (), 1):
            files[f"strangers-{place}-a.jpg"] = pair["first"]["picture"]
            files[f"strangers-{place}-b.jpg"] = pair["second"]["picture"]
        own = folder / f"v{worst['model_version']}-{number:02d}-image-{one['query']['image']}"
        own.mkdir(parents=True, exist_ok=True)
        for name, picture in files.items():
            (own / name).write_bytes(base64.b64decode(str(picture).partition(",")[2]))


def _show_losses(losses: Losses) -> None:
    curves = {
        name: {one[0]: one[1] for one in own}
        for name, own in {"total": losses["total"], **losses["terms"]}.items()
    }
    if not (steps := [*curves["total"]]):
        say("There is no curve, since nothing has been trained here.")
        return
    shown = sorted({steps[(len(steps) - 1) * row // (LOSS_ROWS - 1)] for row in range(LOSS_ROWS)})
    rows = (
        [int(step), *(f"{own[step]:z.3f}" if step in own else None for own in curves.values())]
        for step in shown
    )
    table(["step", *curves], rows)
