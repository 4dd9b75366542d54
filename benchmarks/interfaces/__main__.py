"""python -m benchmarks.interfaces [ROW ...]

It serves each installation of `installation.SIZES`, and needs Chromium. A cell is the median of a few runs.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks import machine
from benchmarks.interfaces.browser import chromium
from benchmarks.interfaces.features import Call, Callers, Feature, Inputs, Stopwatch, features
from benchmarks.interfaces.installation import SIZES, Size, fill
from benchmarks.results import table
from benchmarks.search.deployment import serving_home
from reidloop_services.access.keys import new_secret

RUNS, ENOUGH_SECONDS = 5, 0.5


def median_seconds(watch: Stopwatch, call: Call, runs: int) -> float:
    taken: list[float] = []
    deadline = time.monotonic() + ENOUGH_SECONDS
    while len(taken) < runs and time.monotonic() < deadline:
        taken.append(watch.seconds_of(call))
    return median(taken)


def cells_of(watch: Stopwatch, feature: Feature) -> list[str]:
    calls = [feature.http, feature.client, feature.command, feature.page]
    if not feature.is_slow:
        next(filter(None, calls))()
    runs = 1 if feature.is_slow else RUNS
    return [f"{1000 * median_seconds(watch, call, runs):,.0f}" if call else "" for call in calls]


def measure(home: Path, size: Size, rows: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    if not home.exists():
        fill(home, size)
    key = new_secret()
    with (
        serving_home(home, key, {"REIDLOOP_LOG_LEVEL": "warning"}) as service,
        chromium() as browser,
        TemporaryDirectory() as folder,
    ):
        service.settle()
        callers = Callers(service, key, home, browser)
        for feature in features(callers, Inputs(size, Path(folder))):
            if not rows or feature.name in rows:
                callers.dashboard.tab.goto("about:blank")  # An open page would go on asking.
                cells = cells_of(callers.watch, feature)
                typer.echo(f"{home.name} {feature.name}: {' | '.join(cells)}", err=True)
                yield feature.title, cells


def main(
    rows: Annotated[
        list[str] | None, typer.Argument(help="As the progress names them. Default: all.")
    ] = None,
    size: Annotated[list[str] | None, typer.Option(help="small or large. Default: both.")] = None,
    cache: Annotated[Path | None, typer.Option(help="Keep the installations here, for another run.")] = None,
) -> None:
    sizes, measured = size or [*SIZES], defaultdict(list)
    if unknown := set(sizes) - SIZES.keys():
        raise typer.BadParameter(f"There is no size {min(unknown)!r}.")
    with TemporaryDirectory() as folder:
        for name in sizes:
            for title, cells in measure((cache or Path(folder)) / name, SIZES[name], rows or ()):
                measured[title].append(cells)
    lines = (
        [title, *(" / ".join(filter(None, one)) for one in zip(*own, strict=True))]
        for title, own in measured.items()
    )
    typer.echo(f"{machine.processor()}.\n")
    typer.echo(table([f"Milliseconds, {' / '.join(sizes)}", "HTTP", "Client", "Command", "Dashboard"], lines))


if __name__ == "__main__":
    typer.run(main)
