"""Following a job, also across a restart of the service."""

from collections.abc import Callable
from time import monotonic, sleep

from reidloop.connection import Connection, route
from reidloop.errors import ApiError, JobFailedError, ReidloopError
from reidloop.retries import NEVER, is_outage
from reidloop.types import Job

LONGEST_OUTAGE_SECONDS = 600  # where the caller names no timeout
RECONNECT_SECONDS = 2
SHORTEST_POLL_SECONDS, LONGEST_POLL_SECONDS = 5, 30


def wait_for_job(
    api: Connection,
    job: Job | str,
    timeout: float | None,
    interval: float,
    on_progress: Callable[[Job], None] | None,
    on_outage: Callable[[ReidloopError], None] | None,
) -> Job:
    job_id, known = (job, False) if isinstance(job, str) else (job["id"], True)
    began = answered = monotonic()

    def seconds_left() -> float:
        return (answered + LONGEST_OUTAGE_SECONDS if timeout is None else began + timeout) - monotonic()

    while True:
        patience = max(SHORTEST_POLL_SECONDS, min(seconds_left(), LONGEST_POLL_SECONDS))
        try:
            current: Job = api.call("GET", route("jobs", job_id), retries=NEVER, timeout=patience)
        except ReidloopError as error:
            asked = error.retry_after if isinstance(error, ApiError) else None
            # A service that has never answered is more likely a wrong address than a restart.
            if not (is_outage(error) and (known or asked)) or seconds_left() <= 0:
                raise
            if on_outage:
                on_outage(error)
            sleep(max(0, min(asked or RECONNECT_SECONDS, seconds_left())))
            continue
        known, answered = True, monotonic()
        if on_progress:
            on_progress(current)
        if current["state"] == "succeeded":
            return current
        if current["state"] in ("failed", "cancelled"):
            raise JobFailedError(current)
        if seconds_left() <= 0 and timeout is not None:
            raise TimeoutError(f"Job {job_id} is still {current['state']} after {timeout:g} seconds.")
        sleep(max(0, min(interval, seconds_left())))
