"""The commands `check` and `crops`, which read footage on this machine and need no server."""

from dataclasses import asdict
from math import ceil
from pathlib import Path
from time import monotonic
from typing import Annotated, Any, Unpack, cast

import typer

from reidloop.cli.output import AsJson, emit, say, table
from reidloop.cli.uploads import Source, with_flags
from reidloop.cli.views import rough_duration, show_recordings, show_report
from reidloop.errors import ReidloopError
from reidloop.sites import as_assignments, read_recipe
from reidloop.types import Report
from reidloop.uploads import IngestOptions, ReadingOptions, UpdateOptions
from reidloop_host.explaining import explained

Sources = Annotated[
    list[Path],
    typer.Argument(
        metavar="VIDEO...", exists=True, help="Videos, or folders as for upload. gate.txt goes with gate.mp4."
    ),
]
Camera = Annotated[str | None, typer.Option(help="One camera recorded them all. Default: by their names.")]


@with_flags(*UpdateOptions.__optional_keys__ - IngestOptions.__optional_keys__ - {"recipe", "overrides"})
def check(path: Source, as_json: AsJson = False, **options: Unpack[UpdateOptions]) -> None:
    """Show what ingest would make of a site, and how long learning it would take here. Exit 1 if unusable."""
    from reidloop_host.cutting import report_on

    base, assignments = read_recipe(options.pop("recipe", None) or "default")
    assignments += as_assignments(options.pop("overrides", {}))
    began = monotonic()
    with explained("The site could not be checked."):
        report = cast(Report, asdict(report_on(path, **cast(IngestOptions, options))))
        reading = monotonic() - began  # The service cuts and ingests the site just as this did.
        seconds = None if report["errors"] else ceil(reading + _learning_seconds(report, base, assignments))

    def show(_: object) -> None:
        show_report(report)
        if seconds is not None:
            say(f"On this machine, a first update with this site would take about {rough_duration(seconds)}.")

    emit({**report, "eta_seconds": seconds}, as_json, show)
    if report["errors"]:
        raise typer.Exit(1)


def _learning_seconds(report: Report, base: str, assignments: list[str]) -> float:
    from reidloop_engine.cost import Workload, estimate_stages, time_machine
    from reidloop_engine.recipes.named import named_recipe
    from reidloop_services.models.recipes import override

    recipe, splits = override(named_recipe(base), assignments), report["splits"]
    held_out = splits["query"] + splits["gallery"]
    share = splits["train"] / (splits["train"] + held_out)
    people, tracks = (report["people"], 0) if report["people"] else (0, report["tracks"])
    workload = Workload(splits["train"], ceil(share * people), ceil(share * tracks), held_out)
    return sum(estimate_stages(recipe, workload, time_machine(recipe)).values())


@with_flags("layout", "unknown_id")
def crops(
    sources: Sources,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    camera: Camera = None,
    as_json: AsJson = False,
    **options: Unpack[ReadingOptions],
) -> None:
    """Cut videos into crops and a manifest, with no server, so that whole frames never leave the site."""
    from reidloop_engine.data.checks import recording_examples
    from reidloop_engine.video.cutting import MANIFEST, NO_CROPS
    from reidloop_host.cutting import cut_into

    if out.exists() and any(out.iterdir()):
        raise ReidloopError(f"{out} is not empty. Choose a new folder for --out.")
    with explained("The videos could not be cut."):
        listing = cut_into(out, sources, camera, **options)
    result = {
        "out": str(out),
        "cameras": len({row.camera for row in listing.rows}),
        "tracks": len({row.track for row in listing.rows} - {None}),
        "images": len(listing.rows),
        "recordings": [asdict(one) for one in recording_examples(listing.rows)],
        "warnings": listing.warnings,
        "rejected": [asdict(one) for one in listing.rejected],
    }
    emit(result, as_json, _show)
    if not listing.rows:
        (out / MANIFEST).unlink()  # so that the same command can be run again
        raise ReidloopError(NO_CROPS)


def _show(result: dict[str, Any]) -> None:
    columns = ["cameras", "tracks", "images", "out"]
    table(columns, [[result[name] for name in columns]])
    show_recordings(result["recordings"])
    for rejected in result["rejected"]:
        say(f"Rejected {rejected['path']}: {rejected['reason']}", "yellow")
    for warning in result["warnings"]:
        say(f"Warning: {warning}", "yellow")
