from collections.abc import Sequence

from reidloop.types import DetectedPerson, Job


class ReidloopError(Exception):
    """The base of the client's errors. By itself: the request could not be made."""


class UnreachableError(ReidloopError):
    """No reply came, so the request may or may not have had its effect."""


class ApiError(ReidloopError):
    """The service refused the request. `code` is stable."""

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        retry_after: int | None = None,
        people: Sequence[DetectedPerson] = (),
    ) -> None:
        super().__init__(detail)
        self.status, self.code, self.detail = status, code, detail
        self.retry_after = retry_after  # seconds, where the service names them
        self.people = [*people]  # with `several_people`, those to choose from


class JobFailedError(ReidloopError):
    """The job failed or was cancelled."""

    def __init__(self, job: Job) -> None:
        error = job["error"]
        outcome = f"failed at {error['stage']}. {error['detail']}" if error else "was cancelled."
        super().__init__(f"Job {job['id']} {outcome}")
        self.job = job
