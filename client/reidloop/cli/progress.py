"""Progress bars for uploads and jobs."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TaskProgressColumn, TransferSpeedColumn

from reidloop.cli.output import emit
from reidloop.cli.views import show_outcome
from reidloop.client import Client
from reidloop.errors import JobFailedError
from reidloop.packing import OnProgress
from reidloop.types import Job

Wait = Annotated[bool, typer.Option("--wait", help="Follow the job to its end; exit 1 if it fails.")]


@contextmanager
def upload_bar() -> Iterator[OnProgress]:
    console = Console(stderr=True)
    columns = ("upload  ", BarColumn(), DownloadColumn(), TransferSpeedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:
        task = bars.add_task("upload", total=None)
        yield lambda sent, total: bars.update(task, completed=sent, total=total)


def follow(client: Client, job: Job) -> Job:
    """The job as it ended, whether it succeeded or not."""
    columns = ("{task.description:8}", BarColumn(), TaskProgressColumn(), "{task.fields[note]}")
    with Progress(*columns, console=Console(stderr=True)) as bars:
        tasks: dict[str, TaskID] = {
            stage["name"]: bars.add_task(stage["name"], total=1, note="") for stage in job["stages"]
        }

        def draw(current: Job) -> None:
            for stage in current["stages"]:
                eta = stage["eta_seconds"]
                note = stage["state"] if eta is None else f"{timedelta(seconds=round(eta))} left"
                bars.update(tasks[stage["name"]], completed=stage["progress"], note=note)

        try:
            return client.wait(job, on_progress=draw)
        except JobFailedError as failure:
            return failure.job


def conclude(client: Client, job: Job, wait: bool, as_json: bool) -> None:
    job = follow(client, job) if wait else job
    emit(job, as_json, show_outcome)
    if job["state"] in ("failed", "cancelled"):
        raise typer.Exit(1)
