"""`jobs`."""

from itertools import islice
from typing import Annotated

import typer

from reidloop.cli.output import AsJson, emit
from reidloop.cli.progress import RequirePromoted, Timeout, Wait, conclude
from reidloop.cli.views import show_job, show_jobs, show_outcome
from reidloop.client import Client

jobs = typer.Typer(help="List, follow, cancel and retry jobs.")


@jobs.callback(invoke_without_command=True)
def default(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_jobs(as_json=as_json)


@jobs.command("list")
def list_jobs(limit: Annotated[int, typer.Option(min=1)] = 100, as_json: AsJson = False) -> None:
    """List the newest jobs."""
    with Client() as client:
        emit(list(islice(client.jobs(), limit)), as_json, show_jobs)


@jobs.command()
def show(job_id: str, as_json: AsJson = False) -> None:
    """Show a job's stages."""
    with Client() as client:
        emit(client.job(job_id), as_json, show_job)


@jobs.command()
def wait(
    job_id: str, as_json: AsJson = False, timeout: Timeout = None, require_promoted: RequirePromoted = False
) -> None:
    """Follow a job to its end; exit 1 if it fails."""
    with Client() as client:
        conclude(client, client.job(job_id), True, as_json, timeout, require_promoted)


@jobs.command()
def cancel(job_id: str, as_json: AsJson = False) -> None:
    """Stop a job. Its upload is kept for a retry, where the installation keeps photographs."""
    with Client() as client:
        emit(client.cancel(job_id), as_json, show_outcome)


@jobs.command()
def retry(
    job_id: str,
    wait: Wait = False,
    as_json: AsJson = False,
    timeout: Timeout = None,
    require_promoted: RequirePromoted = False,
) -> None:
    """Go on with a failed or cancelled job."""
    with Client() as client:
        conclude(client, client.retry(job_id), wait, as_json, timeout, require_promoted)
