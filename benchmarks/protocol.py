"""Drive a running, empty service through the lifelong protocol over REST.

python -m benchmarks.protocol ARCHIVES [--pid PID]
"""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import machine
from benchmarks.results import Run, Update
from reidloop import Client
from reidloop.cli.uploads import Overrides, parse_overrides
from reidloop.types import Job, Stage


def run_protocol(
    client: Client,
    archives: Path,
    seen: Sequence[str],
    unseen: Sequence[str],
    recipe: str,
    overrides: Mapping[str, object],
    pid: int | None,
) -> Run:
    if missing := [site for site in [*unseen, *seen] if not (archives / f"{site}.zip").is_file()]:
        raise typer.BadParameter(f"{archives} lacks {missing[0]}.zip.")
    if any(client.domains()) or any(model["version"] for model in client.models()):  # 0 is the starter.
        raise typer.BadParameter("The service is not empty. Start one with a new --home.")
    run = Run(unseen)
    for site in unseen:
        client.wait(client.upload(archives / f"{site}.zip", site, train=False))
    for site in seen:
        began, estimates = time.monotonic(), list[float]()

        def note_estimate(job: Job, began: float = began, estimates: list[float] = estimates) -> None:
            if job["eta_seconds"] is not None:
                estimates.append(time.monotonic() - began + job["eta_seconds"])

        with machine.peak_memory(pid) as peak:
            job = client.wait(
                client.upload(archives / f"{site}.zip", site, recipe=recipe, overrides=overrides),
                on_progress=note_estimate,
            )
        assert job["result"]
        if job["result"]["model_version"] is None:
            raise typer.BadParameter(f"{site}.zip has nothing to train on. Name it in --unseen.")
        model = client.model(job["result"]["model_version"])
        run.recipe = model["recipe"]
        run.updates.append(
            Update(
                site=site,
                learned=list(seen[: len(run.updates) + 1]),
                promoted=job["result"]["promoted"],
                map={name: one["map"] for name, one in model["metrics"].items() if one["map"] is not None},
                rank1={
                    name: one["rank1"] for name, one in model["metrics"].items() if one["rank1"] is not None
                },
                seconds=time.monotonic() - began,
                stage_seconds=seconds_by_name(job["stages"]),
                training=next(stage["details"] for stage in job["stages"] if stage["name"] == "train"),
                peak_gigabytes=peak.gigabytes,
                estimates=estimates,
            )
        )
        typer.echo(run.updates[-1].summary, err=True)
    return run


def seconds_by_name(stages: Sequence[Stage]) -> dict[str, float]:
    """Each evaluation set has a stage of its own, and they share one name."""
    seconds = dict.fromkeys((stage["name"] for stage in stages), 0.0)
    for stage in stages:
        if stage["started_at"] and stage["finished_at"]:
            spent = datetime.fromisoformat(stage["finished_at"]) - datetime.fromisoformat(stage["started_at"])
            seconds[stage["name"]] += spent.total_seconds()
    return seconds


def main(
    archives: Annotated[Path, typer.Argument(help="A folder that holds SITE.zip for each site.")],
    seen: str = "market,cuhk03,viper",
    unseen: str = "cuhk01,ward",
    recipe: str = "default",
    assignments: Overrides = None,
    pid: Annotated[
        int | None,
        typer.Option(help="Of a local `reidloop serve`: adds its memory, and a baseline for time."),
    ] = None,
    output: Annotated[Path | None, typer.Option(help="Write the figures as JSON too.")] = None,
) -> None:
    """REIDLOOP_URL and REIDLOOP_API_KEY name the service."""
    overrides = parse_overrides(assignments)
    with Client() as client:
        run = run_protocol(
            client, archives, seen.split(","), [*filter(None, unseen.split(","))], recipe, overrides, pid
        )
    if pid:
        run.processor, run.bare_step_seconds = machine.processor(), machine.bare_step_seconds()
    if output:
        output.write_text(json.dumps(asdict(run), indent=2))
    typer.echo(run.markdown())


if __name__ == "__main__":
    typer.run(main)
