"""The Python client of a reidloop service."""

from reidloop.client import Client
from reidloop.errors import ApiError, JobFailedError, ReidloopError

__version__ = "0.5.0"
__all__ = ["ApiError", "Client", "JobFailedError", "ReidloopError"]
