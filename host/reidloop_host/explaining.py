"""Faults of the engine and the services, as the command's own errors."""

from collections.abc import Iterator
from contextlib import contextmanager

from reidloop.cli.output import CommandError


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """Any fault as the one line that the command prints."""
    try:
        yield
    except Exception as error:
        # Imported late, or every command would load the services, and `--help` too.
        from reidloop_engine.errors import EngineError
        from reidloop_services.core.errors import ServiceError

        if isinstance(error, ServiceError | EngineError):
            raise CommandError(error.code, str(error)) from error
        raise CommandError("failed", f"{failure} {' '.join(str(error).split())}") from error
