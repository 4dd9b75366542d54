"""Progress bars for uploads and jobs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TaskProgressColumn, TransferSpeedColumn

from reidloop.cli.output import CommandError, code_of, emit, plain, say
from reidloop.cli.views import show_outcome, time_left
from reidloop.client import Client
from reidloop.errors import JobFailedError, ReidloopError
from reidloop.types import Job, StageTotal
from reidloop.uploads import OnProgress

Wait = Annotated[bool, typer.Option("--wait", help="Follow the job to its end; exit 1 if it fails.")]
Timeout = Annotated[
    float | None,
    typer.Option(min=0, metavar="SECONDS", help="Wait for the job this long, then exit 1. The job goes on."),
]
RequirePromoted = Annotated[
    bool, typer.Option("--require-promoted", help="Wait for the job; exit 1 unless its version went live.")
]


@contextmanager
def upload_bar() -> Iterator[OnProgress]:
    console = Console(stderr=True)
    columns = ("upload  ", BarColumn(), DownloadColumn(), TransferSpeedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:
        task = bars.add_task("upload", total=None)
        yield lambda sent, total: bars.update(task, completed=sent, total=total)


class _StageBars:
    def __init__(self, bars: Progress) -> None:
        self._bars, self._in_outage = bars, False
        self._owes_estimate = not bars.console.is_terminal  # A log gets its bars only at the end.
        self._tasks: list[TaskID] = []

    def draw(self, job: Job) -> None:
        self._in_outage = False
        totals = job["stage_totals"]
        if len(totals) != len(self._tasks):  # a job can gain stages, also before those that it has
            for task in self._tasks:
                self._bars.remove_task(task)
            self._tasks = [self._bars.add_task(one["name"], total=1, note="") for one in totals]
        for task, total in zip(self._tasks, totals, strict=True):
            self._bars.update(task, completed=total["progress"], note=_note(total, job))
        if (left := time_left(job["eta_seconds"])) and self._owes_estimate:
            self._bars.console.print(f"The job has {left}.")
            self._owes_estimate = False

    def tell_of_outage(self, _: ReidloopError) -> None:
        if not self._in_outage:
            self._bars.console.print(plain("The service is away or busy. Trying again."), style="yellow")
        self._in_outage = True


def _note(total: StageTotal, job: Job) -> str:
    """The running stage's bar has the time that the whole job has left."""
    state = f"{total['parts_done']} of {total['parts']} done" if total["parts"] > 1 else total["state"]
    if left := total["state"] == "running" and time_left(job["eta_seconds"]):
        return f"{state}; the job has {left}"
    return f"{state}; this stage has {left}" if (left := time_left(total["eta_seconds"])) else state


def follow(client: Client, job: Job, timeout: float | None = None) -> Job:
    """The job as it ended, whether it succeeded or not."""
    say(f"Waiting for job {job['id']}.", aside=True)
    columns = ("{task.description:8}", BarColumn(), TaskProgressColumn(), "{task.fields[note]}")
    with Progress(*columns, console=Console(stderr=True)) as bars:
        stages = _StageBars(bars)
        try:
            return client.wait(job, timeout=timeout, on_progress=stages.draw, on_outage=stages.tell_of_outage)
        except JobFailedError as failure:
            return failure.job
        except (ReidloopError, TimeoutError) as error:
            detail = f"{error} To go on following the job, run: reidloop jobs wait {job['id']}"
            raise CommandError(code_of(error), detail, job["id"]) from error


def conclude(
    client: Client,
    job: Job,
    wait: bool,
    as_json: bool,
    timeout: float | None = None,
    require_promoted: bool = False,
) -> None:
    """A timeout or a requirement asks for waiting too."""
    job = follow(client, job, timeout) if wait or require_promoted or timeout is not None else job
    show_and_exit(job, as_json, require_promoted)


def show_and_exit(
    job: Job, as_json: bool, require_promoted: bool, show: Callable[[Job], None] = show_outcome
) -> None:
    emit(job, as_json, show)
    if job["state"] in ("failed", "cancelled"):
        raise typer.Exit(1)
    if require_promoted and not (job["result"] or {}).get("promoted"):
        say(f"Error: Job {job['id']} made no version live, which --require-promoted asks.", "red", aside=True)
        raise typer.Exit(1)
