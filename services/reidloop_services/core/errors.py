"""Errors that become problem documents. A `code` is stable; the message names the cause and the remedy."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

MOST_FAULTS = 10


def describe_faults(faults: Iterable[Mapping[str, Any]]) -> str:
    """pydantic's validation errors, each after its field's dotted name."""
    first = [*islice(faults, MOST_FAULTS + 1)]
    named = [f"{'.'.join(str(part)[:100] for part in fault['loc'])}: {fault['msg']}" for fault in first]
    return "; ".join(named[:MOST_FAULTS] + ["and more"] * (len(named) > MOST_FAULTS))


class ServiceError(Exception):
    status = 500

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class UnauthorizedError(ServiceError):
    status = 401


class ForbiddenError(ServiceError):
    status = 403


class NotFoundError(ServiceError):
    status = 404


class ConflictError(ServiceError):
    status = 409


class TooLargeError(ServiceError):
    status = 413


class InvalidError(ServiceError):
    status = 422


class UnavailableError(ServiceError):
    status = 503


class BusyError(UnavailableError):
    """Nothing was done, so the caller may send the same request again."""
