"""The client's methods for jobs."""

from collections.abc import Callable, Iterator
from typing import cast

from reidloop.connection import Connection, route
from reidloop.errors import ReidloopError
from reidloop.types import (
    Job,
    State,
)
from reidloop.waiting import wait_for_job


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

        If the service goes away, it asks again until `timeout`, or else for ten minutes.
        """
        return wait_for_job(self._api, job, timeout, interval, on_progress, on_outage)
