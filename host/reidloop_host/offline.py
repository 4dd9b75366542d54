"""The commands `check` and `crops`, which read footage on this machine and need no server."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Unpack, cast

import typer

from reidloop.cli.output import AsJson, emit, say, table
from reidloop.cli.uploads import Source, with_flags
from reidloop.cli.views import show_report
from reidloop.errors import ReidloopError
from reidloop.types import Report
from reidloop.uploads import IngestOptions, ReadingOptions
from reidloop_host.explaining import explained

Sources = Annotated[
    list[Path],
    typer.Argument(
        metavar="VIDEO...", exists=True, help="Videos, or folders as for upload. gate.txt goes with gate.mp4."
    ),
]
Camera = Annotated[str | None, typer.Option(help="One camera recorded them all. Default: by their names.")]


@with_flags()
def check(path: Source, as_json: AsJson = False, **options: Unpack[IngestOptions]) -> None:
    """Show what ingest would make of a site, with no server. Exit 1 if it is unusable."""
    from reidloop_host.cutting import report_on

    with explained("The site could not be checked."):
        report = report_on(path, **options)
    emit(cast(Report, asdict(report)), as_json, show_report)
    if report.errors:
        raise typer.Exit(1)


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
    from reidloop_host.explaining import explained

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
    for rejected in result["rejected"]:
        say(f"Rejected {rejected['path']}: {rejected['reason']}", "yellow")
    for warning in result["warnings"]:
        say(f"Warning: {warning}", "yellow")
