"""The client's methods for jobs. They follow a job across a restart of the service."""

from collections.abc import Callable, Iterator
from time import monotonic, sleep
from typing import cast

from reidloop.connection import NEVER, Connection, is_outage, route
from reidloop.errors import ApiError, JobFailedError, ReidloopError
from reidloop.types import (
    Job,
    State,
)

LONGEST_OUTAGE_SECONDS = 600  # where the caller names no timeout
RECONNECT_SECONDS = 2
SHORTEST_POLL_SECONDS, LONGEST_POLL_SECONDS = 5, 30
FIRST_PAUSE_SECONDS, PAUSE_SHARE = 0.05, 0.1  # The pauses grow with the wait, so a short job ends promptly.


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
        pause = max(FIRST_PAUSE_SECONDS, PAUSE_SHARE * (answered - began))
        sleep(max(0, min(pause, interval, seconds_left())))


class JobMethods:
    _api: Connection

    def jobs(self, *, state: State | None = None) -> Iterator[Job]:
        """Newest first."""
        return self._api.pages(route("jobs"), state=state)

    def job(self, job_id: str) -> Job:
        return cast(Job, self._api.call("GET", route("jobs", job_id)))

    def cancel(self, job_id: str) -> Job:
        return cast(Job, self._api.call("POST", route("jobs", job_id, "cancel")))

    def retry(self, job_id: str) -> Job:
        return cast(Job, self._api.call("POST", route("jobs", job_id, "retry")))

    def wait(
        self,
        job: Job | str,
        *,
        timeout: float | None = None,
        interval: float = 0.5,
        on_progress: Callable[[Job], None] | None = None,
        on_outage: Callable[[ReidloopError], None] | None = None,
    ) -> Job:
        """Poll until the job succeeds. Raises JobFailedError, or TimeoutError while the job goes on.

        Its pauses grow up to `interval`. If the service goes away, it asks again until `timeout`, or
        else for ten minutes.
        """
        return wait_for_job(self._api, job, timeout, interval, on_progress, on_outage)
